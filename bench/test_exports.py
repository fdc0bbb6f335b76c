"""Today's exports beside Ultralytics' and transformers' own code, on synthetic outputs."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fastprior
from fixtures import exports
from fixtures.heads import synthetic_outputs

pytestmark = pytest.mark.filterwarnings("ignore")

# The model, its export's options, the scene, the settings and the photo.
JOBS = {
    "yolov8": ("yolo11n", {}, {}, {}, (1080, 1920)),
    "pose": ("yolo11n-pose", {}, {}, {}, (1080, 1920)),
    "end to end": ("yolo26n", {"nms": False}, {}, {}, (1080, 1920)),
    "30 masks, 1080p": ("yolo11n-seg", {}, {"objects": 30}, {"max_det": 30}, (1080, 1920)),
    "30 masks, 640 px": ("yolo11n-seg", {}, {"objects": 30}, {"max_det": 30}, (640, 640)),
    "OBB": ("yolo11n-obb", {}, {}, {}, (1080, 1920)),
    "OBB, 5,000 candidates": ("yolo11n-obb", {}, {"objects": 60}, {"conf": 5000}, (1080, 1920)),
}


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    @functools.cache
    def make(name, side, **options):
        import ultralytics

        path = exports.export(name, tmp_path_factory.mktemp(name), (side, side), **options)
        model = ultralytics.YOLO(path)
        model.predict(np.zeros((9, 9, 3), "uint8"), verbose=False, retina_masks=True)
        return path, model.predictor

    return make


@pytest.mark.parametrize("side", ["fastprior", "Ultralytics"])
@pytest.mark.parametrize("job", JOBS)
def test_ultralytics(measure, size, predictor, threads, job, side):
    name, options, scene, settings, shape = JOBS[job]
    path, theirs = predictor(name, size(1024 if "obb" in name else 640, 128), **options)
    torch.set_num_threads(threads)  # Its export changes them.
    post, photo = (
        fastprior.Postprocessor.from_onnx(path),
        np.zeros((*size(shape, (90, 160)), 3), "uint8"),
    )
    outputs, threshold = synthetic_outputs(post, **scene), 0.25
    if "conf" in settings:
        threshold = float(np.sort(outputs[0][0, 4:-1].max(axis=0))[-1 - size(settings["conf"], 99)])
    theirs.args.conf, theirs.args.max_det = threshold, settings.get("max_det", 300)
    post = fastprior.Postprocessor(
        post.family, score_threshold=threshold, max_detections=theirs.args.max_det
    )
    if side == "fastprior":
        return measure(f"exported {job}", side, lambda: post(outputs, photo))
    tensors, image = list(map(torch.tensor, outputs)), torch.zeros(1, 3, *post.image_size)
    boxes = tensors[0][:, :4].clone()

    def call():
        tensors[0][:, :4] = boxes  # The call may write to them.
        return theirs.postprocess(tensors if tensors[1:] else tensors[0], image, [photo])[0]

    check = functools.partial(exports.assert_same_results, post(outputs, photo))
    measure(f"exported {job}", side, call, check)


@pytest.mark.parametrize("side", ["fastprior", "transformers"])
@pytest.mark.parametrize(("name", "processor"), [("detr", "Detr"), ("rt-detr", "RTDetr")])
def test_transformers(measure, name, processor, side):
    import transformers

    post, photo = fastprior.Postprocessor(name), (1080, 1920)
    outputs = synthetic_outputs(post, classes=91 if name == "detr" else 80)
    if side == "fastprior":
        return measure(f"exported {name}", side, lambda: post(outputs, photo))
    given = SimpleNamespace(logits=torch.tensor(outputs[0]), pred_boxes=torch.tensor(outputs[1]))
    theirs = getattr(transformers, processor + "ImageProcessor")().post_process_object_detection
    check = functools.partial(exports.assert_same_as_transformers, post(outputs, photo))
    measure(f"exported {name}", side, lambda: theirs(given, 0.5, [photo])[0], check)
