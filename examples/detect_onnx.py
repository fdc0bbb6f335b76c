"""Runs an ONNX detector on a photo, and draws what it finds. Needs onnxruntime and Pillow.

python examples/detect_onnx.py yolov8n.onnx photo.jpg --family yolov8 -o found.png
"""

import argparse

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageOps

import fastprior

# How each family was trained to see a photo: where it lies, the padding's grey, and the pixels.
_YOLO = "center", 114, lambda rgb: rgb / 255
INPUTS = {
    **dict.fromkeys(["yolov8", "yolov8-raw", "yolov5", "yolov5-raw"], _YOLO),
    "yolox": ("corner", 114, lambda rgb: rgb[..., ::-1]),
    "scrfd": ("corner", 0, lambda rgb: (rgb - 127.5) / 128),
}


def network_input(photo, family, image_size):
    align, grey, pixels = INPUTS[family]
    box = fastprior.Letterbox((photo.height, photo.width), image_size, align=align)
    canvas = Image.new("RGB", image_size[::-1], (grey,) * 3)
    canvas.paste(photo.resize(box.resized[::-1], Image.Resampling.BILINEAR), box.padding[::-1])
    return pixels(np.asarray(canvas)).transpose(2, 0, 1)[None]


def detect(model, photo, family, default_side=640):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    size = tuple(side if isinstance(side, int) else default_side for side in given.shape[2:])
    dtype = "float16" if "float16" in given.type else "float32"
    outputs = session.run(None, {given.name: network_input(photo, family, size).astype(dtype)})
    return fastprior.Postprocessor(family, size)(outputs, photo_size=(photo.height, photo.width))


def draw(photo, found):
    pen = ImageDraw.Draw(photo)
    for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True):
        colour = f"hsl({label * 47 % 360}, 100%, 50%)"
        pen.rectangle(np.sort(box.reshape(2, 2), axis=0).ravel().tolist(), outline=colour, width=2)
        pen.text((box[0] + 4, box[1] + 2), f"{label}: {score:.2f}", fill=colour)
    for x, y in getattr(found, "points", np.empty(0)).reshape(-1, 2):
        pen.ellipse([x - 2, y - 2, x + 2, y + 2], fill="white")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("--family", choices=INPUTS, default="yolov8")
    parser.add_argument("-o", "--output", default="found.png")
    options = parser.parse_args(arguments)
    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    found = detect(options.model, photo, options.family)
    draw(photo, found)
    photo.save(options.output)
    print(f"{len(found.boxes)} detections, drawn in {options.output}")


if __name__ == "__main__":
    main()
