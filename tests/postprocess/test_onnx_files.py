"""`from_onnx`, on files that have inputs, outputs and metadata, but no network."""

import pickle

import numpy as np
import pytest

from fastprior import Postprocessor
from fixtures.heads import synthetic_outputs

from ..support import assert_same_bits

onnx = pytest.importorskip("onnx")

NAMES = {0: "cat", 1: "it's a dög"}
USUAL = {"task": "detect", "head": "Detect", "stride": 32, "imgsz": [96, 160], "names": NAMES}
RAW, ROWS, DYNAMIC = (1, 6, 315), (1, 300, 6), ("batch", 3, "height", "width")


def model(*outputs, given=(1, 3, 96, 160), names=None, metadata=USUAL, **changes):
    def value(name, shape):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    values = list(map(value, names or ["output0", "output1"], outputs))
    made = onnx.helper.make_model(onnx.helper.make_graph([], "", [value("images", given)], values))
    entries = {key: str(text) for key, text in {**metadata, **changes}.items() if text is not None}
    onnx.helper.set_model_props(made, entries)
    return made


@pytest.mark.parametrize(
    ("name", "outputs", "changes", "settings"),
    [
        ("yolov8", [RAW], {}, {"strides": (8, 16, 32)}),
        ("yolov8", [(4, 6, 1275)], {}, {"strides": (4, 8, 16, 32)}),
        ("yolov8", [("batch", 6, 75)], {"head": None}, {"strides": (16, 32)}),
        ("yolo-end2end", [ROWS], {"end2end": True, "head": "v10Detect"}, {"coarsest_stride": 32}),
        ("yolo-end2end", [ROWS], {"end2end": False, "args": {"nms": True}}, {}),
        ("rt-detr-ultralytics", [ROWS], {"head": "RTDETRDecoder"}, {}),
        ("yolov8", [RAW], {"head": "YOLOEDetect"}, {}),
        ("yolo-end2end", [ROWS], {"head": "YOLOEDetect", "end2end": True}, {}),
        ("yolo-end2end", [ROWS], {"head": None, "description": "Ultralytics YOLOv10n model"}, {}),
        ("rt-detr-ultralytics-raw", [ROWS], {"head": None, "description": "A rtdetr-l model"}, {}),
        ("yolov8-obb", [(1, 7, 315)], {"task": "obb", "head": "OBB26"}, {}),
        (
            "yolov8-pose",
            [(1, 16, 315)],
            {"task": "pose", "head": "Pose", "kpt_shape": [5, 2]},
            {"points": 5, "visibility": False},
        ),
        (
            "yolo-end2end-seg",
            [(1, 300, 14), (1, 8, 48, 80)],
            {"task": "segment", "head": "Segment26", "end2end": True},
            {"prototypes": 8, "prototype_stride": 2},
        ),
    ],
)
def test_the_file_tells(tmp_path, name, outputs, changes, settings):
    onnx.save(model(*outputs, **changes), tmp_path / "model.onnx")
    post = Postprocessor.from_onnx(tmp_path / "model.onnx", score_threshold=0.125)
    assert (post.name, post.image_size) == (name, (96, 160))
    assert post.class_names == ("cat", "it's a dög")
    assert {key: getattr(post.family, key) for key in settings} == settings
    assert (post.family.classes, post.family.score_threshold) == (2, 0.125)
    assert pickle.loads(pickle.dumps(post)) == post
    outputs = synthetic_outputs(post)
    assert post(outputs, image_size=(96, 160)).offsets[-1]
    with pytest.raises(ValueError, match=r"the model's input is \(96, 160\)"):
        post(outputs, image_size=(160, 96))


@pytest.mark.parametrize("strides", [(8, 16, 32), (4, 8, 16, 32)])
def test_a_dynamic_file(strides):
    file = model(("batch", 6, "anchors"), given=DYNAMIC)
    post, fixed = Postprocessor.from_onnx(file), Postprocessor("yolov8", (64, 160), strides=strides)
    outputs = synthetic_outputs(fixed, classes=2)
    wanted = fixed(outputs, (40, 100)).boxes
    assert (post.image_size, len(wanted) > 0) == ((96, 160), True)
    assert_same_bits(post(outputs, (40, 100), image_size=(64, 160)).boxes, wanted)
    always = Postprocessor.from_onnx(file, image_size=(64, 160))
    assert_same_bits(always(outputs, (40, 100)).boxes, wanted)
    with pytest.raises(ValueError, match="pass image_size"):
        post(outputs, (40, 100))
    with pytest.raises(ValueError, match=r"Pass image_size=\(64, 160\)"):
        post(outputs, image_size=(160, 64))
    with pytest.raises(ValueError, match=r"at image_size \(96, 160\) has outputs"):
        post(outputs, image_size=(96, 160))


def test_a_named_family_takes_its_size_from_the_file():
    logits, boxes = outputs = synthetic_outputs(Postprocessor("detr"), classes=5)
    shapes, names = [logits.shape, boxes.shape, boxes.shape], ["logits", "pred_boxes", "hidden"]
    file = model(*shapes, names=names, metadata={}, given=(1, 300, 500, 3))
    found = Postprocessor.from_onnx(file, "detr")([*outputs, np.zeros(boxes.shape)])
    assert_same_bits(found.boxes, Postprocessor("detr", (300, 500))(outputs).boxes)


OLDER = {"task": "detect", "stride": 32, "imgsz": [640, 640], "names": list("abc")}
SQUARE = (1, 3, 640, 640)


@pytest.mark.parametrize("shape", [(1, 300, 7), ("batch", "queries", 7)])
def test_an_older_rt_detr(shape):
    post, rows = (
        Postprocessor.from_onnx(model(shape, given=SQUARE, metadata=OLDER)),
        np.zeros((1, 300, 7)),
    )
    rows[0, 9] = 0.5, 0.5, 0.2, 0.1, 0.3, 0.9, 0
    found = post(rows, (720, 1280))
    assert (found.boxes.round(3).tolist(), found.labels.tolist()) == ([[512, 324, 768, 396]], [1])


def test_an_older_yolov10():
    assert Postprocessor.from_onnx(model(ROWS, given=SQUARE, metadata=OLDER)).name == "yolo-end2end"


@pytest.mark.parametrize("names", [["dets", "labels"], ["labels", "dets"]])
def test_the_files_names_tell_boxes_from_four_scores(names):
    post = Postprocessor.from_onnx(model(*[(1, 300, 4)] * 2, names=names, metadata={}), "rf-detr")
    named = dict(zip(["labels", "dets"], synthetic_outputs(post, classes=4), strict=True))
    wanted = Postprocessor("rf-detr", (96, 160))(
        {"logits": named["labels"], "boxes": named["dets"]}
    )
    assert len(wanted.boxes)
    assert_same_bits(post([named[name] for name in names]).boxes, wanted.boxes)


@pytest.mark.parametrize(
    ("shape", "given", "metadata"),
    [((1, 4080, 7), (1, 3, 256, 256), {}), (("batch", "anchors", 7), DYNAMIC, {"stride": 64})],
)
def test_a_yolov5_with_a_stride_of_64(shape, given, metadata):
    post = Postprocessor.from_onnx(model(shape, given=given, metadata=metadata), "yolov5", 256)
    assert (post.family.strides, post.family.anchors[3][2]) == ((8, 16, 32, 64), (925, 792))
    assert len(post(synthetic_outputs(post, classes=2)).boxes)


DETR = {"names": ["logits", "pred_boxes"], "metadata": {}}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (lambda: model(RAW, metadata={}), r"no metadata.*fit yolov8 at image_size \(96, 160\)"),
        (lambda: model(ROWS, head="Novel"), "head is 'Novel'.*yolo-end2end or rt-detr-ultralytics"),
        (lambda: model(ROWS, head=None), "names no head.*yolo-end2end or rt-detr-ultralytics"),
        (lambda: model((1, 2), task="classify"), r"task is 'classify'.*\(1, 2\) fit none"),
        (lambda: model((1, 100, 92), (1, 100, 4), **DETR), "fit detr or rt-detr or"),
        (lambda: model(("b", "q", 92), ("b", "q", 4), **DETR), r"\(\?, \?, 92\).*fit detr or"),
        (lambda: model((1, 9, 315)), r"shape \(B, 6, 315\); got \(1, 9, 315\)"),
        (lambda: model(RAW, end2end="[" * 999), "end2end is no literal"),
        (lambda: model(RAW, names=None, stride="eight"), "stride is no literal"),
        (lambda: model(RAW, metadata={**USUAL, "names": {1: "cat"}}), "unusable: class_names"),
        (lambda: model(RAW, task="pose", head="Pose", kpt_shape=[17]), "kpt_shape must be"),
    ],
)
def test_files_that_do_not_tell(file, message):
    with pytest.raises(ValueError, match=message):
        Postprocessor.from_onnx(file())


def test_metadata_is_never_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(ValueError, match="names is no literal"):
        Postprocessor.from_onnx(model(RAW, metadata={**USUAL, "names": code}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a PyTorch checkpoint"])
def test_other_files(tmp_path, content):
    with pytest.raises(FileNotFoundError):
        Postprocessor.from_onnx(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.onnx' is not an ONNX model"):
        Postprocessor.from_onnx(tmp_path / "model.onnx")


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"the model's input is \(96, 160\)"):
        Postprocessor.from_onnx(model(RAW), image_size=640)
    with pytest.raises(TypeError, match="a path, an InferenceSession or a ModelProto; got int"):
        Postprocessor.from_onnx(3)
    with pytest.raises(ValueError, match="family must be one of yolov8"):
        Postprocessor.from_onnx(model(RAW), "yolo")


@pytest.mark.parametrize(
    ("given", "prototypes", "is_last"),
    [
        ((1, 3, 96, 160), (1, 24, 40, 32), True),
        ((1, 96, 160, 3), (1, 24, 40, 32), True),
        ((1, 96, 160, 3), (1, 32, 24, 40), False),
        (("batch", "height", "width", 3), ("batch", "rows", "columns", 32), True),
        (DYNAMIC, ("batch", 32, "rows", "columns"), False),
        ((1, 3, 128, 128), (1, 32, 32, 32), False),
        ((1, 128, 128, 3), (1, 32, 32, 32), True),
    ],
)
def test_where_the_prototypes_have_their_channels(given, prototypes, is_last):
    file = model((1, 300, 38), prototypes, given=given, task="segment", head=None, end2end=True)
    family = Postprocessor.from_onnx(file).family
    assert (family.prototypes, family.prototype_stride, family.channels_last) == (32, 4, is_last)
