"""Real ONNX files against Ultralytics' `predict`, and DETRs against transformers' processors."""

import contextlib
import functools
import io
import json
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from examples import detect_onnx
from fastprior import Postprocessor, box_convert
from fixtures import exports
from fixtures.heads import synthetic_outputs

pytestmark = pytest.mark.filterwarnings("ignore")

PHOTOS = exports.photos()
SQUARE, WIDE = (192, 192), (160, 224)
# The model, its size, whether NMS is left out (False) or embedded, and whether it is dynamic.
EXPORTS = [
    ("yolo11n", WIDE, True, False),
    ("yolov8n-p2", SQUARE, None, True),
    ("yolo26n-p6", SQUARE, False, True),
    ("yolo11n-pose", WIDE, None, False),
    ("yolo26n-pose", SQUARE, False, False),
    ("yolo11n-seg", SQUARE, None, True),
    ("yolo26n-seg", WIDE, False, False),
    ("yolo11n-obb", WIDE, None, False),
    ("yolo26n-obb", SQUARE, False, False),
    ("rtdetr-l", SQUARE, None, False),
    ("yoloe-11n", SQUARE, None, False),
]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(name, size, nms, dynamic):
        options = {"dynamic": dynamic} | ({} if nms is None else {"nms": nms})
        return exports.export(name, tmp_path_factory.mktemp(name), size, **options)

    return export


@pytest.mark.parametrize("case", EXPORTS, ids=str)
def test_the_same_rows_as_ultralytics(exported, case):
    path, total = exported(*case), 0
    threshold = {"rtdetr-l": 0.01, "yoloe-11n": 1e-9}.get(case[0], 0.25)
    post = Postprocessor.from_onnx(path, score_threshold=threshold)
    session = onnxruntime.InferenceSession(path)
    assert Postprocessor.from_onnx(session, score_threshold=threshold) == post
    for photo in PHOTOS:
        options = {"conf": threshold, "imgsz": case[1], "retina_masks": True}
        theirs, outputs, image = exports.predict(path, photo, **options)
        found = post(outputs, photo, image_size=image if case[3] else None)
        exports.assert_same_results(found, theirs)
        np.testing.assert_array_equal(detect_onnx.network_input(photo, post), image)
        total += len(found.boxes)
    assert total > 10
    assert post.class_names == tuple(theirs.names.values())


@pytest.mark.parametrize("case", [EXPORTS[2], EXPORTS[5], EXPORTS[7]], ids=str)
def test_keep_classes(exported, case):
    path = exported(*case)
    every, outputs, image = exports.predict(path, PHOTOS[0], imgsz=case[1])
    kept = sorted({int(label) for label in (every.obb or every.boxes).cls})[::2]
    theirs = exports.predict(path, PHOTOS[0], imgsz=case[1], classes=kept, retina_masks=True)[0]
    assert 0 < len(theirs) != len(every)
    post = Postprocessor.from_onnx(path, keep_classes=kept)
    exports.assert_same_results(post(outputs, PHOTOS[0], image_size=image), theirs)


def test_masks_in_the_inputs_frame(exported):
    path = exported(*EXPORTS[6])
    theirs, outputs, _ = exports.predict(path, PHOTOS[0])
    masks = theirs.masks.data.numpy().astype(bool)
    assert (Postprocessor.from_onnx(path)(outputs).masks != masks).sum() <= masks.sum() / 10_000


@pytest.mark.parametrize("case", [EXPORTS[3], EXPORTS[5], EXPORTS[7]], ids=str)
def test_the_example(exported, tmp_path, capsys, case):
    path, given, drawn = exported(*case), str(tmp_path / "photo.png"), str(tmp_path / "found.png")
    count = len(exports.predict(path, PHOTOS[2], imgsz=case[1], retina_masks=True)[0])
    cv2.imwrite(given, PHOTOS[2])
    capsys.readouterr()
    detect_onnx.main([path, given, "-o", drawn])
    assert capsys.readouterr().out.startswith(f"{count} detections")
    assert (cv2.imread(drawn) != PHOTOS[2]).any()


@pytest.mark.parametrize("threshold", [0.5, 0.001])
@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("detr", "Detr"),
        ("rt-detr", "RTDetr"),
        ("d-fine", "RTDetr"),
        ("rf-detr", "RfDetr"),
        ("deformable-detr", "DeformableDetr"),
        ("conditional-detr", "ConditionalDetr"),
    ],
)
def test_the_same_rows_as_transformers(name, processor, threshold):
    post, sizes = Postprocessor(name, score_threshold=threshold), [(333, 500), (701, 467)]
    parts = map(torch.tensor, synthetic_outputs(post, classes=91, images=2))
    outputs = dict(zip(["logits", "pred_boxes"], parts, strict=True))
    theirs = getattr(transformers, processor + "ImageProcessor")().post_process_object_detection(
        SimpleNamespace(**outputs), threshold, sizes
    )
    for pair in zip(post(outputs, sizes), theirs, strict=True):
        exports.assert_same_as_transformers(*pair)


def test_detr_with_its_trained_weights(tmp_path, capsys):
    name, photo, path = "facebook/detr-resnet-50", PHOTOS[0], str(tmp_path / "model.onnx")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.DetrForObjectDetection.from_pretrained(name).requires_grad_(False)
    pixels = processor(photo[..., ::-1].copy(), size={"height": 416, "width": 320})["pixel_values"]
    outputs = model(pixels := torch.as_tensor(np.stack(pixels)))
    (theirs,) = processor.post_process_object_detection(outputs, 0.5, [photo.shape[:2]])
    exports.assert_same_as_transformers(Postprocessor("detr")(outputs, photo), theirs)
    with pytest.warns(UserWarning, match="Use detr"):
        Postprocessor("rt-detr")(outputs, photo)

    torch.onnx.export(model, pixels, path, output_names=list(outputs), dynamo=False)
    model.config.save_pretrained(tmp_path)
    session = onnxruntime.InferenceSession(path)
    with pytest.raises(ValueError, match="fit detr or"):
        Postprocessor.from_onnx(session)
    post = detect_onnx.postprocessor(session, path)
    names = [post.class_names[label] for label in detect_onnx.detect(session, post, photo).labels]
    assert {"bus", "person"} <= {*names}


def scored_scene(name):
    """Detections, and a COCO data set that has every second of them as an object."""
    post = Postprocessor(name, 128, keep_classes=[0], max_detections=8)
    found = post(synthetic_outputs(post, classes=1, images=2), [(90, 120), (128, 77)])
    objects = found.select(np.arange(len(found.boxes)) % 2 == 0)
    annotations = [
        {**entry, "id": i, "iscrowd": 0, "area": np.prod(entry["bbox"][2:]), "num_keypoints": 17}
        for i, entry in enumerate(objects.to_coco([5, 6], [1]), 1)
    ]
    images = [{"id": 5, "height": 90, "width": 120}, {"id": 6, "height": 128, "width": 77}]
    categories = [{"id": 1, "name": "person"}]
    return found, objects, {"images": images, "annotations": annotations, "categories": categories}


@pytest.mark.parametrize("library", ["pycocotools", "hotcoco"])
@pytest.mark.parametrize(
    ("name", "kind"), [("yolov8", "bbox"), ("yolov8-seg", "segm"), ("yolov8-pose", "keypoints")]
)
def test_coco_evaluators_and_torchmetrics(tmp_path, library, name, kind):
    from torchmetrics.detection import MeanAveragePrecision

    if library == "hotcoco":
        from hotcoco import COCO, COCOeval
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    found, objects, data = scored_scene(name)
    (tmp_path / "objects.json").write_text(json.dumps(data))
    truth = COCO(str(tmp_path / "objects.json"))

    def mean_precision(detections):
        evaluation = COCOeval(truth, truth.loadRes(detections.to_coco([5, 6], [1])), kind)
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        return evaluation.stats[0]

    assert 0.5 < mean_precision(found) < mean_precision(objects) == pytest.approx(1)
    if kind != "keypoints":
        metric = MeanAveragePrecision(iou_type=kind)(found.to_dicts(), objects.to_dicts())
        assert metric["map"] == pytest.approx(mean_precision(found))


def test_supervision():
    import supervision as sv

    found = scored_scene("yolov8-seg")[0][0]
    theirs = sv.Detections(found.boxes, found.masks, found.scores, found.labels)
    np.testing.assert_array_equal(theirs.area, found.masks.sum(axis=(1, 2)))
    assert sv.MaskAnnotator().annotate(np.zeros((90, 120, 3), "uint8"), theirs).any()


def test_rotated_boxes_have_ultralytics_corners(exported):
    theirs, outputs, _ = exports.predict(exported(*EXPORTS[7]), PHOTOS[0])
    found = Postprocessor.from_onnx(exported(*EXPORTS[7]))(outputs, PHOTOS[0])
    np.testing.assert_allclose(found.boxes, theirs.obb.xyxy, atol=0.02)
    corners = box_convert(found.rotated, "cxcywhr", "xyxyxyxy", angle="radians-cw").reshape(
        -1, 4, 2
    )
    np.testing.assert_allclose(np.sort(corners, 1), np.sort(theirs.obb.xyxyxyxy, 1), atol=0.02)
