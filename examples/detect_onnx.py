"""Runs an ONNX detector on a photo, and draws what it finds. Needs onnxruntime and OpenCV.

python examples/detect_onnx.py yolo11n-seg.onnx photo.jpg -o found.png

Ultralytics' files say what they are. So does the config.json beside a transformers model.
For any other, name its --family.
"""

import argparse
import colorsys
import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import fastprior

MODEL_TYPES = {
    "detr": "detr",
    "rt_detr": "rt-detr",
    "rt_detr_v2": "rt-detr",
    "d_fine": "d-fine",
    "rf_detr": "rf-detr",
    "deformable_detr": "deformable-detr",
    "conditional_detr": "conditional-detr",
}


def normalised(bgr):
    return (bgr[..., ::-1] / np.float32(255) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)


# How a family was trained to see a photo: the padding's grey, and the pixels.
USUAL_INPUT = 114, lambda bgr: bgr[..., ::-1] / np.float32(255)
INPUTS = {
    "yolox": (114, lambda bgr: bgr),
    "scrfd": (0, lambda bgr: (bgr[..., ::-1] - 127.5) / 128),
    **dict.fromkeys(["detr", "rf-detr", "deformable-detr", "conditional-detr"], (0, normalised)),
}
FAMILIES = [name for name in fastprior.postprocessor_names() if "yolo" in name]
FAMILIES = sorted(
    {*FAMILIES, *INPUTS, *MODEL_TYPES.values(), "rt-detr-ultralytics", "rt-detr-ultralytics-raw"}
)


def postprocessor(session, model, family=None, **settings):
    config = Path(model).with_name("config.json")
    if config.exists() and "pred_boxes" in [output.name for output in session.get_outputs()]:
        stated = json.loads(config.read_bytes())
        family = family or MODEL_TYPES.get(stated.get("model_type"))
        settings["class_names"] = stated.get("id2label")
    return fastprior.Postprocessor.from_onnx(session, family, **settings)


def network_input(photo, post):
    """A batch of one image, from a BGR photo."""
    (grey, pixels), family = INPUTS.get(post.name, USUAL_INPUT), post.family
    if family.resize == "stretch":
        size = post.image_size
        if family.dynamic and size == (800, 800):  # DETR keeps the photo's shape.
            short, long = sorted(photo.shape[:2])
            size = [round(side * min(800 / short, 1333 / long)) for side in photo.shape[:2]]
        return pixels(cv2.resize(photo, size[::-1])).transpose(2, 0, 1)[None]
    align = "center" if family.resize.startswith("center") else "corner"
    stride = (family.coarsest_stride or 32) if family.dynamic else None
    box = fastprior.Letterbox(photo, post.image_size, align=align, stride=stride)
    (top, left), (height, width) = box.padding, box.resized
    canvas = np.full((*box.image_size, 3), grey, np.uint8)
    canvas[top : top + height, left : left + width] = cv2.resize(photo, (width, height))
    return pixels(canvas).transpose(2, 0, 1)[None]


def detect(session, post, photo):
    image, (given, *others) = network_input(photo, post), session.get_inputs()
    if given.shape[1] == 1:
        image = np.einsum("bchw,c->bhw", image, [0.299, 0.587, 0.114])[:, None]
    image = image.repeat(given.shape[0] if isinstance(given.shape[0], int) else 1, axis=0)
    feed = {given.name: image.astype("float16" if "float16" in given.type else "float32")}
    for mask in others:  # DETR's pixel_mask: nothing is padding.
        sides = zip(mask.shape, image[:, 0].shape, strict=True)
        feed[mask.name] = np.ones(
            [own if isinstance(own, int) else side for own, side in sides], "int64"
        )
    return post(session.run(None, feed), photo, image_size=image)[0]


def draw(photo, found, names=None):
    thickness = max(round(max(photo.shape) / 500), 1)
    colours = [
        [255 * part for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.8, 1)]
        for label in found.labels
    ]
    for mask, colour in zip(getattr(found, "masks", ()), colours, strict=False):
        photo[mask] = (photo[mask] + np.array(colour)) / 2
    for row in reversed(range(len(colours))):  # The best last, so on top.
        x1, y1, x2, y2 = found.boxes[row]
        corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        if isinstance(found, fastprior.RotatedDetections):
            corners = fastprior.box_convert(
                found.rotated[[row]], "cxcywhr", "xyxyxyxy", angle="radians-cw"
            ).reshape(4, 2)
        corners = corners.clip(-1e6, 1e6).round().astype("int32")
        cv2.polylines(photo, [corners], True, colours[row], thickness, cv2.LINE_AA)
        if isinstance(found, fastprior.PointDetections):
            seen = found.visibility[row] > 0.5 if hasattr(found, "visibility") else slice(None)
            for point in found.points[row, seen].clip(-1e6, 1e6).round().astype(int).tolist():
                cv2.circle(photo, point, 2 * thickness, colours[row], cv2.FILLED, cv2.LINE_AA)
        label = found.labels[row]
        text = f"{names[label] if names else label} {found.scores[row]:.2f}"
        caption(photo, text, corners[corners[:, 1].argmin()], colours[row], thickness)


def caption(photo, text, corner, colour, thickness):
    font, stroke = (cv2.FONT_HERSHEY_SIMPLEX, 0.2 + thickness / 5), max(thickness // 2, 1)
    (width, height), below = cv2.getTextSize(text, *font, stroke)
    x = int(np.clip(corner[0], 0, max(photo.shape[1] - width, 0)))
    y = int(np.clip(corner[1], height + below + 2, photo.shape[0]))
    cv2.rectangle(photo, (x, y - height - below - 2), (x + width, y), colour, cv2.FILLED)
    cv2.putText(photo, text, (x, y - below), *font, (0, 0, 0), stroke, cv2.LINE_AA)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("--family", choices=FAMILIES, metavar="NAME")
    parser.add_argument("--threshold", type=float, help="of the score; by default the family's")
    parser.add_argument("-o", "--output", default="found.png")
    options = parser.parse_args(arguments)
    if (photo := cv2.imread(options.photo)) is None:
        parser.error(f"cannot read a photo from {options.photo!r}")
    session = onnxruntime.InferenceSession(options.model, providers=["CPUExecutionProvider"])
    settings = {} if options.threshold is None else {"score_threshold": options.threshold}
    try:
        post = postprocessor(session, options.model, options.family, **settings)
    except ValueError as error:
        parser.error(str(error))
    found = detect(session, post, photo)
    draw(photo, found, post.class_names)
    if not cv2.imwrite(options.output, photo):
        parser.error(f"cannot write {options.output!r}")
    print(f"{len(found.boxes)} detections, drawn in {options.output}")


if __name__ == "__main__":
    main()
