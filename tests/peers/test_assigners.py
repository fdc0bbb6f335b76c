"""Live against Ultralytics, transformers, mmdetection and torchvision, with `topk` made stable."""

import numpy as np
import pytest
import torch

import fastprior
from fastprior.assign.base import as_original
from fastprior.io.synthetic import synthetic_annotations
from fixtures import originals, scenes

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*")
SIZE = (224, 352)
every_rule = pytest.mark.parametrize("name", scenes.STOCK)


def batch(seed, images=6):
    """Even seeds have whole-pixel boxes. One image is empty, and one repeats its boxes."""
    data = synthetic_annotations(images, seed)
    boxes, labels = scenes.letterboxed(data, SIZE, images=images, seed=seed if seed % 2 else None)
    boxes[1], labels[1] = boxes[1][:0], labels[1][:0]
    boxes[2], labels[2] = np.tile(boxes[2], (2, 1)), np.tile(labels[2], 2)
    return boxes, labels


def check(case):
    ours = case.run()
    assert (ours.matched >= 0).any()
    turned, error = originals.differences(case, ours)
    assert turned == 0
    assert error <= 1e-5


@every_rule
@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_stock_settings(name, trained, seed):
    check(scenes.case(name, *batch(seed), SIZE, trained=trained, seed=seed))


@every_rule
@pytest.mark.parametrize("trained", [False, True])
def test_a_crowd(name, trained):
    check(scenes.case(name, *scenes.crowd(400, np.array(SIZE)), SIZE, trained=trained, classes=3))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("task-aligned", {"top_k": 13, "alpha": 1.0}),
        ("task-aligned", {"top_k": 1}),
        ("task-aligned", {"top_k": 5, "final_k": 3, "alpha": 0.7, "beta": 4.5}),
        ("task-aligned", {"layout": (4, 8, 16, 32)}),
        ("task-aligned", {"layout": (16,)}),
        ("focal", {"focal_alpha": 0.4, "focal_gamma": 1.5, "l1_weight": 0}),
        ("softmax", {"l1_weight": 1, "giou_weight": 1, "layout": 5}),
        ("atss", {"top_k": 25}),
        ("simota", {"radius": 1.5, "top_k": 20, "iou_weight": 2.0, "class_weight": 0.5}),
        ("soft-label", {"radius": 1.0, "top_k": 7, "iou_weight": 1.0}),
        ("fcos", {"radius": 2.5}),
        ("max-iou", {"positive": 0.7, "negative": 0.3, "min_positive": 0.3}),
        ("max-iou", {"negative": 0.5, "rescue": "first"}),
        ("max-iou", {"negative": 0.5, "rescue": None}),
    ],
    ids=str,
)
def test_other_settings(name, settings):
    for seed in range(2):
        check(scenes.case(name, *batch(seed), SIZE, seed=seed, **settings))


@pytest.mark.parametrize("name", ["task-aligned", "end-to-end"])
def test_points_whose_metric_is_zero(name):
    """In the corner they win the tie with all other points, and two boxes' go to box 0.

    Only the adapter follows Ultralytics in the second.
    """
    boxes = [np.float32([[100, 100, 150, 150], [0, 0, 40, 20], [0, 0, 22, 30]])]
    case = scenes.case(name, boxes, [np.arange(3)], SIZE)
    case.inputs["predicted"][0, :200] += 1000
    case.inputs["scores"][..., 1:3] = 0
    ours = as_original(case.assigner())(case.boxes, case.labels, **case.inputs)
    turned, error = originals.differences(case, ours)
    assert (turned, error <= 1e-5) == (0, True)
    assert name == "end-to-end" or ours.matched[0, :6].tolist() == [0, 0, 0, 1, 1, -1]


@pytest.mark.parametrize("name", scenes.HUNGARIAN)
@pytest.mark.parametrize("queries", [3, 8, 20])
def test_equal_optima_follow_scipy(name, queries):
    random = np.random.default_rng(queries)
    kinds = np.float32([[0, 0, 32, 32], [16, 16, 64, 64], [64, 0, 128, 32]])
    boxes = list(kinds[random.integers(0, 3, (40, 8))])
    case = scenes.case(name, boxes, [np.zeros(8, int)] * 40, (128, 128), layout=queries, classes=1)
    case.inputs["scores"][:] = 0
    case.inputs["predicted"][:] = case.boxes[0][random.integers(0, 8, (40, queries))]
    check(case)


@pytest.mark.parametrize("name", ["atss", "max-iou"])
@pytest.mark.parametrize("seed", range(2))
def test_ignore_regions(name, seed):
    # A box inside a region overlaps nothing, and with min_positive=0 the original gives it all.
    settings = {"min_positive": 0.01} if name == "max-iou" else {}
    case = scenes.case(name, *batch(seed), SIZE, ignore_iof=0.5, **settings)
    regions = [*batch(seed + 10)[0][:5], np.float32([[-500, -500, 900, 900]])]
    case = case._replace(inputs={"regions": regions})
    check(case)
    assert (case.run().matched == -2).any()


def test_priors_for_each_image():
    boxes, labels = batch(1)
    proposals = [np.vstack([own, scenes.crowd(300, np.array(SIZE))[0][0]])[:300] for own in boxes]
    case = scenes.case("max-iou", boxes, labels, SIZE, negative=0.5, rescue=None)
    check(case._replace(priors=None, inputs={"priors": proposals}))


def test_centre_ness_and_distances_are_torchvisions():
    from torchvision.models.detection._utils import BoxLinearCoder

    case = scenes.case("fcos", *batch(1), SIZE)
    rows = case.assigner(coding="distances").sparse(case.boxes, case.labels)[0]
    pairs = torch.tensor(case.priors.boxes[rows.prior]), torch.tensor(case.boxes[0][rows.matched])
    distances = BoxLinearCoder(normalize_by_size=True).encode(*pairs).numpy()
    np.testing.assert_array_equal(rows.targets, distances)
    opposite = distances.reshape(-1, 2, 2)
    expected = np.sqrt((opposite.min(axis=1) / opposite.max(axis=1)).prod(axis=1))
    np.testing.assert_allclose(rows.quality, expected, atol=1e-6)


@pytest.mark.parametrize("name", scenes.PREDICTING)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_tensors_as_a_head_gives_them(name, dtype):
    case = scenes.case(name, *batch(1), SIZE)
    narrow = {
        key: torch.from_numpy(value).to(dtype).mT.contiguous().mT.requires_grad_()
        for key, value in case.inputs.items()
    }
    wide = {key: value.detach().float().contiguous().numpy() for key, value in narrow.items()}
    with torch.profiler.profile(profile_memory=True) as profile:
        ours = case._replace(inputs=narrow).run()
    largest = max(event.cpu_memory_usage for event in profile.events())
    assert largest == ours.labels.nbytes  # Nothing was copied.
    assert isinstance(ours, fastprior.Assignment)
    for part in ("matched", "quality"):
        expected = getattr(case._replace(inputs=wide).run(), part)
        np.testing.assert_array_equal(getattr(ours, part).numpy(), expected)
