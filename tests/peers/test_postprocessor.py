"""Each family's detections and priors, live against its own code."""

import numpy as np
import pytest
import torch

import fastprior
from fixtures import deployed
from fixtures.heads import synthetic_outputs
from fixtures.layouts import proposals


@pytest.mark.parametrize("name", deployed.ORIGINALS)
@pytest.mark.parametrize(
    ("size", "classes", "photos"),
    [
        ((384, 384), 80, [(333, 500)]),
        ((256, 384), 1, [(701, 467), (90, 120)]),
        ((384, 128), 4, [(999, 777)]),
    ],
    ids=["square", "wide", "tall"],
)
def test_family(name, size, classes, photos):
    post, prepare = fastprior.Postprocessor(name, size), deployed.ORIGINALS[name][1]
    photos = [size] * len(photos) if name == "yunet" else photos
    outputs = synthetic_outputs(post, classes, len(photos))
    for i, found in enumerate(post(outputs, photos)):
        assert len(found.boxes) > 2
        theirs = prepare([part[i : i + 1] for part in outputs], size, photos[i])()
        deployed.assert_same_detections(found, theirs)


@pytest.mark.parametrize("name", deployed.ORIGINALS)
def test_an_empty_scene(name):
    post = fastprior.Postprocessor(name, 128)
    outputs = synthetic_outputs(post, 3, objects=0)
    theirs = deployed.ORIGINALS[name][1](outputs, (128, 128), (128, 128))()
    deployed.assert_same_detections(post(outputs, 128), theirs)
    assert len(theirs) == (100 if name == "efficientdet" else 0)


def test_yolov5_with_masks_has_yolov5s_rows():
    post = fastprior.Postprocessor("yolov5-seg", 256)
    rows, prototypes = synthetic_outputs(post, classes=5)
    rows[..., -32:], prototypes = abs(rows[..., -32:]), abs(prototypes)
    theirs = deployed.yolov5([rows[..., :-32]], (256, 256), (333, 500))()
    theirs = theirs[
        (np.ceil(theirs[:, :2]) < theirs[:, 2:4]).all(axis=1)
    ]  # The others have no pixel.
    deployed.assert_same_detections(post([rows, prototypes], (333, 500)), theirs)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("threshold", "settings"),
    [(0.25, {}), (0.001, {"multi_label": True}), (0.1, {"agnostic": True})],
)
def test_crowded_yolov8(threshold, settings, seed):
    post = fastprior.Postprocessor("yolov8", score_threshold=threshold, **settings)
    outputs = synthetic_outputs(post, objects=40, quiet=-10, seed=seed)
    theirs = deployed.yolov8(outputs, (640, 640), (720, 1280), threshold, **settings)()
    deployed.assert_same_detections(post(outputs, (720, 1280)), theirs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tensors(dtype):
    post = fastprior.Postprocessor("yolov8-raw", 128)
    maps = [torch.tensor(part).to(dtype) for part in synthetic_outputs(post, images=2)]
    found = post([part.to(memory_format=torch.channels_last).requires_grad_() for part in maps])
    wanted = post([part.float().numpy() for part in maps])
    assert len(wanted.boxes)
    assert torch.equal(found.boxes, torch.from_numpy(wanted.boxes))


@pytest.mark.parametrize("photo", [(333, 500), (1080, 1920), (701, 467), (37, 41), (640, 639)])
@pytest.mark.parametrize("size", [(640, 640), (384, 640)])
def test_letterbox(size, photo):
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.ops import scale_boxes

    ours, boxes = fastprior.Letterbox(photo, size), proposals(100, "scattered")[0] - 300
    inside = np.argwhere(LetterBox(size)(image=np.zeros((*photo, 3), "uint8"))[..., 0] == 0)
    assert (tuple(inside[0]), tuple(inside[-1] + 1 - inside[0])) == (ours.padding, ours.resized)
    theirs = scale_boxes(size, torch.tensor(boxes), photo)
    np.testing.assert_allclose(ours.undo(boxes), theirs, atol=1e-3)
    dynamic = LetterBox(size, auto=True)(image=np.zeros((*photo, 3), "uint8"))
    assert fastprior.Letterbox(photo, size, stride=32).image_size == dynamic.shape[:2]


@pytest.mark.parametrize("method", ["gaussian", "linear"])
def test_soft_nms(method):
    boxes, scores = proposals(500, "clustered")
    kept, lowered = fastprior.soft_nms(boxes.round(), scores, method=method)
    theirs = deployed.opencv_soft_nms(boxes.round(), scores, method)()
    np.testing.assert_array_equal(kept, theirs[0])
    np.testing.assert_allclose(lowered, theirs[1], rtol=1e-4)


@pytest.mark.parametrize("size", [(512, 512), (384, 640), (300, 500)])
def test_efficientdets_priors(size):
    theirs = deployed.effdet().anchors(size)[:, [1, 0, 3, 2]]
    np.testing.assert_allclose(fastprior.preset("efficientdet", size), theirs, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "size"), [("retinanet-mmdet", (800, 1344)), ("ssd300-mmdet", 300)]
)
def test_mmdetections_priors(name, size):
    generators = deployed.definitions(
        "mmdet",
        "mmdet/models/task_modules/prior_generators/anchor_generator.py",
        "AnchorGenerator",
        "SSDAnchorGenerator",
        TASK_UTILS=type("Registry", (), {"register_module": lambda: lambda kind: kind}),
        Tensor=torch.Tensor,
        DeviceType=str,
        _pair=torch.nn.modules.utils._pair,
    )
    if name == "ssd300-mmdet":
        sizes, ratios = [21, 45, 99, 153, 207, 261, 315], [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
        strides = [8, 16, 32, 64, 100, 300]
        theirs = generators.SSDAnchorGenerator(
            strides, ratios, sizes[:-1], sizes[1:], scale_major=False
        )
    else:
        octaves = {"octave_base_scale": 4, "scales_per_octave": 3}
        theirs = generators.AnchorGenerator([8, 16, 32, 64, 128], [0.5, 1, 2], **octaves)
    ours = fastprior.preset(name, size)
    boxes = torch.cat(theirs.grid_priors([grid.cells for grid in ours.levels], device="cpu"))
    np.testing.assert_allclose(ours, boxes, atol=2e-4)
