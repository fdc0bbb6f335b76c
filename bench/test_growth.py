"""Ten times the boxes, in layouts that could make the cost quadratic. The aim is 20x at most."""

import functools

import numpy as np
import pytest

import fastprior
from fixtures import layouts, oracles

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
