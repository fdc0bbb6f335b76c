"""Ten times the boxes, in layouts that could make the cost quadratic. The aim is 20x at most."""

import functools

import numpy as np
import pytest

import fastprior
from fixtures import deployed, layouts, oracles, originals, scenes
from fixtures.heads import synthetic_outputs

# The rule, the priors' preset and size, the boxes, and the smaller count.
CROWDS = [
    ("ssd", "retinanet", 4000, layouts.small, 5000),
    ("retinanet", "retinanet", 4000, layouts.small, 5000),
    ("retinanet", "ssd300", None, layouts.ordinary, 700),
    ("caffe", "ssd300", None, layouts.ordinary, 700),
    ("caffe", "retinanet", 800, layouts.nested, 100),
    ("caffe", "retinanet", 800, layouts.copies, 100),
]
preset = functools.cache(fastprior.preset)


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize(("layout", "threshold"), layouts.FOR_NMS)
def test_nms(measure, size, layout, threshold, times):
    count = size(10_000, 30) * times
    boxes, scores = layouts.scored(layout, count)

    def check(kept):
        # What is kept of the best few does not depend on the rest.
        best = np.argsort(-scores, kind="stable")[:300]
        expected = best[oracles.nms(boxes[best], scores[best], threshold, None)]
        np.testing.assert_array_equal(kept[: len(expected)], expected)

    job = f"growth of NMS at {threshold}, {layout.__name__}"
    measure(job, f"{count:,} boxes", lambda: fastprior.nms(boxes, scores, threshold), check)


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize(("rule", "priors", "image_size", "layout", "count"), CROWDS)
def test_rules(measure, size, rule, priors, image_size, layout, count, times):
    count = size(count, 5) * times
    assigner = fastprior.Assigner(preset(priors, image_size and size(image_size, 800)), rule=rule)
    boxes = layout(np.random.default_rng(0), count).astype("float32")

    def check(targets):
        assert 0 <= targets.matched.max() < count

    job = f"growth of rule {rule}, {priors} priors, {layout.__name__} boxes"
    measure(job, f"{count:,} boxes", lambda: assigner.sparse(boxes), check)


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize("name", ["yolox", "scrfd", "mediapipe-face"])
def test_every_prior_passes(measure, size, name, times):
    post = fastprior.Postprocessor(name, size({1: 640, 10: 2048}[times], 192), score_threshold=0)
    outputs = [part * (name != "mediapipe-face") for part in synthetic_outputs(post, classes=1)]
    job = f"growth of {name} when every prior passes"
    measure(job, f"{len(post.priors):,} priors", lambda: post(outputs))


@pytest.mark.parametrize(
    "side", ["fastprior", "fastprior, class by class", "OpenCV, class by class"]
)
@pytest.mark.parametrize("count", [5000, 50_000, 200_000])
def test_soft_nms(measure, size, count, side):
    random, rows = np.random.default_rng(0), size(count, count // 500)
    corners, sides = random.uniform(0, 340, (rows, 2)), random.uniform(30, 300, (rows, 2))
    boxes, scores = (
        np.c_[corners, corners + sides].round().astype("float32"),
        random.random(rows, "float32"),
    )
    classes = random.integers(80, size=rows)
    parts = [(boxes[classes == label], scores[classes == label]) for label in np.unique(classes)]
    calls = [functools.partial(fastprior.soft_nms, *part) for part in parts]
    lowered = fastprior.soft_nms(boxes, scores, classes=classes)[1]
    if side == "fastprior":
        calls = [lambda: fastprior.soft_nms(boxes, scores, classes=classes)]
    elif "OpenCV" in side:
        calls = [deployed.opencv_soft_nms(*part, "gaussian") for part in parts]

    def check(results):  # Scores within rounding of each other may swap places.
        total = sum(np.sum(result[1], dtype=float) for result in results)
        assert total == pytest.approx(lowered.sum(dtype=float), rel=1e-4)

    job = f"Quadratic: Soft-NMS, {count:,} large boxes in 80 classes"
    measure(job, side, lambda: [call() for call in calls], check, slow=count > 50_000)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", ["fastprior", "mmdetection"])
@pytest.mark.parametrize("count", [50, 500])
def test_ignore_regions(measure, size, count, side):
    boxes, random = scenes.crowd(size(count, 5), np.array([640, 640])), np.random.default_rng(0)
    corners = random.uniform(-50, 600, (size(2 * count, 9), 2))
    regions = np.c_[corners, corners + random.uniform(30, 300, corners.shape)].astype("float32")
    case = scenes.case("atss", *boxes, (640, 640), ignore_iof=0.5)
    case = case._replace(inputs={"regions": [regions]})
    job, assigner = (
        f"Quadratic: ATSS, {count} boxes and {2 * count:,} ignore regions",
        case.assigner(),
    )
    if side == "mmdetection":
        return measure(job, side, originals.original(case).call)

    def check(ours):
        assert originals.differences(case, ours)[0] == 0

    measure(job, side, lambda: assigner(case.boxes, case.labels, **case.inputs), check)
