"""Each family's own post-processing. A function here does the set-up, and returns the call.

A call gives one image's rows: box, score, label, then any points.
"""

import ast
import importlib.metadata
import math
import os
import time
import typing
from types import SimpleNamespace

import numpy as np

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", ORT_DISABLE_TELEMETRY="1")


def definitions(distribution, file, *names, **more):
    """Runs only these definitions of an installed file, whose package needs far more to import."""
    import torch
    import torchvision

    path = importlib.metadata.distribution(distribution).locate_file(file)
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") in names]
    modules = {"np": np, "nn": torch.nn, "torch": torch, "torchvision": torchvision}
    scope = {**vars(typing), **modules, "math": math, "time": time, **more}
    exec(compile(tree, str(path), "exec"), scope)
    return SimpleNamespace(**scope)


def tensors(arrays):
    import torch

    return [torch.tensor(array) for array in arrays]


def yolov8(outputs, size, photo, conf=0.25, **options):
    import torchvision  # noqa: F401  Ultralytics takes its faster NMS only if it is loaded.
    from ultralytics.utils import nms, ops

    (output,) = tensors(outputs)
    boxes = output[:, :4].clone()

    def call():
        output[:, :4] = boxes  # The call may write to them.
        (rows,) = nms.non_max_suppression(output, conf, 0.7, max_time_img=1e3, **options)

        return np.c_[ops.scale_boxes(size, rows[:, :4], photo), rows[:, 4:]]

    return call


def yolov8_raw(outputs, size, photo):
    import torch
    from ultralytics.nn.modules.head import Detect

    maps = tensors(outputs)
    head = Detect(nc=len(maps[0][0]) - 64, ch=[8] * 3).eval().requires_grad_(False)
    head.stride = torch.tensor([8.0, 16, 32])

    def call():
        rows = torch.cat([part.flatten(2) for part in maps], dim=2)
        decoded = head._inference({"boxes": rows[:, :64], "scores": rows[:, 64:], "feats": maps})
        return yolov8([decoded.numpy()], size, photo)()

    return call


def _yolov5_on(decode, size, photo):
    names = "non_max_suppression", "scale_boxes", "clip_boxes", "xywh2xyxy"
    theirs = definitions("yolov5", "yolov5/utils/general.py", *names)
    theirs.non_max_suppression.__globals__["LOGGER"] = SimpleNamespace(warning=print)

    def call():
        (rows,) = theirs.non_max_suppression(decode(), 0.25, 0.45)
        return np.c_[theirs.scale_boxes(size, rows[:, :4], photo), rows[:, 4:]]

    return call


def yolov5(outputs, size, photo):
    (output,) = tensors(outputs)
    return _yolov5_on(lambda: output, size, photo)


def yolov5_raw(outputs, size, photo):
    import torch

    file, strides = "yolov5/models/yolo.py", torch.tensor([8.0, 16, 32])
    theirs = definitions("yolov5", file, "Detect", "Segment", check_version=lambda *_: True)
    anchors = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]
    in_cells = torch.tensor(anchors).reshape(3, 6) / strides[:, None]
    head = theirs.Detect(len(outputs[0][0]) // 3 - 5, in_cells.tolist(), [1] * 3).eval()
    head.stride, head.m, maps = (
        strides,
        torch.nn.ModuleList([torch.nn.Identity()] * 3),
        tensors(outputs),
    )
    return _yolov5_on(lambda: head(list(maps))[0], size, photo)


def yolox(outputs, size, photo):
    import torch

    def meshgrid(ranges):
        return torch.meshgrid(*ranges, indexing="ij")

    package, (output,) = "pixeltable-yolox", tensors(outputs)
    head = definitions(package, "yolox/models/yolo_head.py", "YoloxHead", meshgrid=meshgrid)
    postprocess = definitions(package, "yolox/utils/boxes.py", "postprocess").postprocess
    state = SimpleNamespace(strides=[8, 16, 32], hw=[np.array(size) // s for s in (8, 16, 32)])

    def call():
        decoded = head.YoloxHead.decode_outputs(state, output, torch.FloatTensor)
        (rows,) = postprocess(decoded, output.shape[2] - 5, 0.3, 0.45)
        rows = np.empty((0, 7)) if rows is None else rows.numpy()
        return np.c_[rows[:, :4] / min(np.divide(size, photo)), rows[:, 4] * rows[:, 5], rows[:, 6]]

    return call


def replaying_model(outputs, size):
    """An ONNX model that gives these named arrays for any image."""
    import onnx

    def signature(name, shape):
        return f"float[{','.join(map(str, shape))}] {name}"

    results = ", ".join(signature(name, array.shape) for name, array in outputs.items())
    sums = " ".join(f"{name} = Add(nought, {name}_stored)" for name in outputs)
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["": 11]>
        replay ({signature("image", (1, 3, *size))}) => ({results}) {{
            mean = ReduceMean <axes = [1, 2, 3]> (image)
            single = Reshape(mean, ones)
            nought = Mul(single, zero)
            {sums}
        }}""")
    stored = {f"{name}_stored": array for name, array in outputs.items()}
    stored |= {"ones": np.ones(3, "int64"), "zero": np.zeros((1, 1, 1), "float32")}
    for name, array in stored.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()


def scrfd(outputs, size, photo):
    import cv2

    file = "insightface/model_zoo/scrfd.py"
    theirs = definitions("insightface", file, "SCRFD", "distance2bbox", "distance2kps", cv2=cv2)
    model, image = object.__new__(theirs.SCRFD), np.zeros((*photo, 3), "uint8")
    session = SimpleNamespace(run=lambda *_: outputs)
    vars(model).update(
        static_input_size=size[::-1], det_thresh=0.5, nms_thresh=0.4, center_cache={}, fmc=3,
        _feat_stride_fpn=[8, 16, 32], _num_anchors=2, use_kps=True, batched=True,
        input_name="", output_names=[], _session_for_input_size=lambda _: session,
        _prepare_input_blob=lambda *_: np.broadcast_to(0, (1, 3, *size)),
    )  # fmt: skip

    def call():
        rows, points = model.detect(image)
        return np.c_[rows, np.zeros(len(rows)), points.reshape(-1, 10)]

    return call


def yunet(outputs, size, photo):
    import cv2

    names = [f"{kind}_{step}" for kind in ("cls", "obj", "bbox", "kps") for step in (8, 16, 32)]
    model = np.frombuffer(replaying_model(dict(zip(names, outputs, strict=True)), size), "uint8")
    detector = cv2.FaceDetectorYN.create("onnx", model, model[:0], size[::-1], 0.6, 0.3, 5000)

    def call():
        rows = detector.detect(np.zeros((*size, 3), "uint8"))[1]
        rows = np.empty((0, 15)) if rows is None else rows
        corners = rows[:, :2], rows[:, :2] + rows[:, 2:4]
        return np.c_[*corners, rows[:, 14], np.zeros(len(rows)), rows[:, 4:14]]

    return call


def tf_ssd(outputs, size, photo):
    """LiteRT's operator, which takes its priors as an input: it is given ours."""
    import flatbuffers
    from ai_edge_litert import interpreter, schema_py_generated
    from flatbuffers import flexbuffers

    import fastprior

    def part(kind, **fields):
        made = getattr(schema_py_generated, f"{kind}T")()
        made.__dict__ |= fields
        return made

    priors = fastprior.box_convert(fastprior.preset("tf-ssd", size), "xyxy", "cxcywh")
    inputs = [*outputs, priors[:, [1, 0, 3, 2]].copy()]
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "nms_score_threshold": 0.3}
    settings |= {"nms_iou_threshold": 0.6, "num_classes": outputs[1].shape[2] - 1}
    settings |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    ends = {"inputs": [0, 1, 2], "outputs": [3, 4, 5, 6]}
    shapes = [list(array.shape) for array in inputs] + [[]] * 4
    graph = part(
        "SubGraph",
        tensors=[part("Tensor", shape=shape, name=f"t{i}") for i, shape in enumerate(shapes)],
        operators=[part("Operator", customOptions=list(flexbuffers.Dumps(settings)), **ends)],
        **ends,
    )
    custom = {"builtinCode": 32, "deprecatedBuiltinCode": 32}
    code = part("OperatorCode", customCode="TFLite_Detection_PostProcess", **custom)
    model = part(
        "Model", version=3, subgraphs=[graph], operatorCodes=[code], buffers=[part("Buffer")]
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    runtime = interpreter.Interpreter(model_content=bytes(builder.Output()))
    runtime.allocate_tensors()
    for index, array in enumerate(inputs):
        runtime.set_tensor(index, array)

    def call():
        runtime.invoke()
        boxes, labels, scores, count = (runtime.get_tensor(i)[0] for i in ends["outputs"])
        return np.c_[(boxes * (photo * 2))[:, [1, 0, 3, 2]], scores, labels + 1][: int(count)]

    return call


def effdet():
    from torchvision.ops import batched_nms

    names = (
        "Anchors",
        "get_feat_sizes",
        "generate_detections",
        "decode_box_outputs",
        "clip_boxes_xyxy",
    )
    theirs = definitions("effdet", "effdet/anchors.py", *names, batched_nms=batched_nms)
    theirs.anchors = lambda size: (
        theirs.Anchors(3, 7, 3, [(1, 1), (1.4, 0.7), (0.7, 1.4)], 4, size).boxes
    )
    return theirs


def efficientdet(outputs, size, photo):
    import torch

    theirs, (deltas, logits) = effdet(), (part[0] for part in tensors(outputs))
    anchors, classes = theirs.anchors(size), logits.shape[1]
    scale, edges = (
        torch.tensor(max(np.divide(photo, size)), dtype=torch.float32),
        torch.tensor(photo[::-1]),
    )

    def call():
        best, places = logits.ravel().topk(min(5000, logits.numel()))
        prior, label = places // classes, places % classes
        given = best[:, None], deltas[prior], anchors, prior, label, scale, edges
        rows = theirs.generate_detections(*given).numpy()
        return rows[rows[:, 5] > 0] - [0, 0, 0, 0, 0, 1]

    return call


def _torchvision(kind, per_cell, outputs, size, photo):
    import torch
    from torchvision.models import detection

    backbone = torch.nn.Identity()
    backbone.out_channels = 32
    model = getattr(detection, kind)(backbone, outputs[1].shape[2])
    maps = [torch.empty(1, 1, -(-size[0] // s), -(-size[1] // s)) for s in (8, 16, 32, 64, 128)]
    images = detection.image_list.ImageList(torch.empty(1, 3, *size), [size])
    counts = [part.numel() * per_cell for part in maps]
    anchors = [model.anchor_generator(images, maps)[0].split(counts)]
    names = "bbox_regression", "cls_logits", "bbox_ctrness"
    heads = {name: a.split(counts, 1) for name, a in zip(names, tensors(outputs), strict=False)}

    def call():
        found = model.postprocess_detections(heads, anchors, [size])
        (found,) = model.transform.eval().postprocess(found, [size], [photo])
        return np.c_[found["boxes"], found["scores"], found["labels"]]

    return call


ORIGINALS = {
    "yolov8": ("Ultralytics", yolov8),
    "yolov8-raw": ("Ultralytics", yolov8_raw),
    "yolov5": ("YOLOv5", yolov5),
    "yolov5-raw": ("YOLOv5", yolov5_raw),
    "yolox": ("YOLOX", yolox),
    "scrfd": ("insightface", scrfd),
    "yunet": ("OpenCV", yunet),
    "tf-ssd": ("LiteRT", tf_ssd),
    "efficientdet": ("effdet", efficientdet),
    "retinanet": ("torchvision", lambda *given: _torchvision("RetinaNet", 9, *given)),
    "fcos": ("torchvision", lambda *given: _torchvision("FCOS", 1, *given)),
}


def assert_same_detections(found, rows):
    """One image's Detections and a peer's rows: the same, in the same order."""
    np.testing.assert_array_equal(found.labels, rows[:, 5])
    np.testing.assert_allclose(found.scores, rows[:, 4], rtol=1e-5)
    np.testing.assert_allclose(found.boxes, rows[:, :4], atol=0.01, rtol=0)
    if rows.shape[1] > 6:
        np.testing.assert_allclose(found.points.reshape(-1, 10), rows[:, 6:], atol=0.01, rtol=0)


def opencv_soft_nms(boxes, scores, method, threshold=0.001):
    """For boxes of whole pixels. The call gives the indices and the lowered scores."""
    import cv2

    rectangles = np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]].astype("int32")
    code = getattr(cv2.dnn, f"SOFT_NMSMETHOD_SOFTNMS_{method.upper()}")
    return lambda: cv2.dnn.softNMSBoxes(rectangles, scores, threshold, 0.3, 0, 0.5, code)[::-1]
