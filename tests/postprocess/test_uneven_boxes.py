"""NMS of boxes that the CPU's uniform grid hands on to a tree."""

import numpy as np
import pytest

from fastprior import nms
from fastprior.cpu import suppression_grid as grid_suppression
from fixtures import layouts, oracles

from .. import samples


@pytest.fixture
def handed_on(monkeypatch):
    """The number of boxes in each call of the tree."""
    counts, survivors = [], grid_suppression.survivors

    def spy(boxes, *rest):
        counts.append(len(boxes))
        return survivors(boxes, *rest)

    monkeypatch.setattr(grid_suppression, "survivors", spy)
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
            assert (
                np.flatnonzero(grid_suppression.survivors(boxes, groups, floor)).tolist()
                == expected
            )


@pytest.mark.parametrize("classes", [None, [7, 7, 7, 7, -2, -2, -2, 5]])
def test_the_tree_goes_on_where_the_grid_stopped(handed_on, classes):
    boxes, scores = layouts.scored(layouts.patch, 48_000)
    boxes += np.repeat(4e3 * 3.0 ** np.arange(6), 8000)[:, None]
    boxes[::2] = boxes[1::2] + 1  # One of each pair has to go.
    classes = classes and np.resize(classes, len(boxes))
    best_of_pair = np.arange(0, 48_000, 2) + (scores[1::2] > scores[::2])
    expected = {
        *best_of_pair,
        *(() if classes is None else [*range(6, 48_000, 8), *range(7, 48_000, 8)]),
    }
    kept = nms(boxes, scores, 0.5, classes=classes)
    assert kept.tolist() == sorted(expected, key=lambda row: (-scores[row], row))
    assert 0 < handed_on[0] < len(boxes)


@pytest.mark.parametrize(("layout", "threshold"), layouts.FOR_NMS[:4])
def test_the_grid_copes_with_one_gap_a_giant_or_padding(handed_on, layout, threshold):
    kept = nms(*layouts.scored(layout, 9000), threshold)
    assert (len(kept), handed_on) == (9000 - (layout is layouts.patch_and_image), [])


@pytest.mark.parametrize("threshold", [0, 0.01, 0.5])
def test_boxes_in_the_grids_gap_and_giants_among_the_rest(handed_on, threshold):
    random = np.random.default_rng(0)
    boxes = samples.irregular_boxes(random, 1200, extent=60).clip(0, 70)
    boxes[600:] += 2000
    boxes[:6] = [[60, 60, 400, 400], [70, 50, 420, 410], [1700, 1700, 2005, 2005]] * 2
    boxes[6:12] = np.add([900, 900, 903, 903], np.arange(6)[:, None] / 2)
    scores = random.random(len(boxes), "float32")
    boxes = boxes.astype("float32")
    assert nms(boxes, scores, threshold).tolist() == oracles.nms(boxes, scores, threshold, None)
    assert not handed_on
