"""NMS of boxes that the CPU's uniform grid hands on to a tree."""

import numpy as np
import pytest

from fastprior import nms
from fastprior.cpu import suppression

from .. import layouts, oracles, samples


@pytest.fixture
def handed_on(monkeypatch):
    """The number of boxes in each call of the tree."""
    counts, survivors = [], suppression.survivors

    def spy(boxes, *rest):
        counts.append(len(boxes))
        return survivors(boxes, *rest)

    monkeypatch.setattr(suppression, "survivors", spy)
    return counts


@pytest.mark.parametrize(("layout", "threshold"), layouts.FOR_NMS)
def test_layouts(backend, layout, threshold):
    boxes, scores = layouts.scored(layout, 40 if backend.simulated else 1500)
    kept = nms(backend.put(boxes), backend.put(scores), threshold)
    assert backend.get(kept).tolist() == oracles.nms(boxes, scores, threshold, None)


@pytest.mark.parametrize("seed", range(8))
def test_the_tree_equals_the_oracle(dtype, seed):
    """With ties, classes, and areas that underflow or whose sums overflow."""
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    kind = [samples.lattice_boxes, samples.irregular_boxes][seed % 2]
    scale = [1, 1e4, limits.smallest_subnormal**0.5, limits.max**0.5 / 6][seed // 2]
    boxes = (kind(random, 17 * 4 ** (seed % 3), extent=20) * scale).astype(dtype)
    with np.errstate(over="ignore"):
        boxes = boxes[np.isfinite((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))]
    for threshold in (0, 0.25, 0.5):
        floor = np.nextafter(boxes.dtype.type(threshold), boxes.dtype.type(1))
        for classes in (None, random.integers(-1, 2, len(boxes))):
            groups = np.empty(0, "int64") if classes is None else classes
            expected = oracles.nms(boxes, -np.arange(len(boxes)), threshold, classes)
            assert np.flatnonzero(suppression.survivors(boxes, groups, floor)).tolist() == expected


@pytest.mark.parametrize("classes", [None, [7, 7, 7, 7, -2, -2, -2, 5]])
def test_the_tree_goes_on_where_the_grid_stopped(handed_on, classes):
    boxes, scores = layouts.scored(layouts.two_patches, 9000)
    boxes[::2] = boxes[1::2] + 1  # One of each pair has to go.
    classes = classes and np.resize(classes, len(boxes))
    best_of_pair = np.arange(0, 9000, 2) + (scores[1::2] > scores[::2])
    expected = {
        *best_of_pair,
        *(() if classes is None else [*range(6, 9000, 8), *range(7, 9000, 8)]),
    }
    kept = nms(boxes, scores, 0.5, classes=classes)
    assert kept.tolist() == sorted(expected, key=lambda row: (-scores[row], row))
    assert 0 < handed_on[0] < len(boxes)


def test_even_boxes_stay_on_the_grid(handed_on):
    for layout in (layouts.patch, layouts.padded):
        assert len(nms(*layouts.scored(layout, 9000), 0.5)) == 9000
    assert not handed_on
