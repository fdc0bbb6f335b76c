"""The CPU's sort, and the rounds that take the next best scores."""

import numpy as np
import pytest

from fastprior import nms
from fastprior.cpu import suppression
from fastprior.cpu.select import sorted_rows
from fixtures import layouts, oracles


@pytest.mark.parametrize("count", [0, 1, 2, 12, 13, 100, 1023, 1024, 5000, 20_000])
def test_the_sort_is_stable_for_any_keys(count):
    random = np.random.default_rng(count)
    wide = random.integers(-(2**63), 2**63, count)
    nested = sum(random.integers(3, size=count) << shift for shift in (0, 20, 40, 60))
    ends = random.choice([-(2**63), 1 - 2**63, -1, 0, 2**63 - 1], count)
    for keys in (wide, wide >> 41, wide >> 53, wide % 3, wide * 0, nested, ends, wide >> wide % 64):
        rows = random.permutation(count)
        expected = rows[np.argsort(keys[rows], kind="stable")]
        np.testing.assert_array_equal(sorted_rows(rows, keys), expected)


@pytest.fixture
def to_grid(monkeypatch):
    """The number of boxes in each call of the grid."""
    counts, kept_rows = [], suppression.kept_rows

    def spy(boxes, rows, *rest):
        counts.append(len(rows))
        return kept_rows(boxes, rows, *rest)

    monkeypatch.setattr(suppression, "kept_rows", spy)
    return counts


def on_objects(random, count, objects):
    own = layouts.small(random, objects, extent=900)[random.integers(objects, size=count)]
    return own + random.normal(0, 0.5, (count, 4))


def check_nms(boxes, scores, classes=None):
    expected = oracles.nms(boxes, scores, 0.5, classes)
    for most in (1, 9, 100, 700, None):
        assert nms(boxes, scores, 0.5, classes=classes, max_kept=most).tolist() == expected[:most]


@pytest.mark.parametrize("order", ["random", "falling", "rising", "equal", "three values"])
@pytest.mark.parametrize("class_count", [None, 2])
def test_few_objects_need_no_grid(to_grid, dtype, order, class_count):
    random, count = np.random.default_rng(0), 3001
    boxes = on_objects(random, count, 10).astype(dtype)
    boxes[[7, -1]] = [2000, 0, 2009, 9], [np.nan, 0, 9, 9]
    scores = {
        "random": random.normal(size=count),
        "falling": -np.arange(count),
        "rising": np.arange(count),
        "equal": np.zeros(count),
        "three values": random.choice([-np.inf, 0.5, np.inf, np.nan], count),
    }[order]
    check_nms(boxes, scores.astype(dtype), class_count and random.integers(2, size=count) << 40)
    assert not to_grid


@pytest.mark.parametrize("class_count", [None, 2])
def test_the_grid_goes_on_where_the_rounds_stopped(to_grid, class_count):
    """The best boxes lie on a few objects, and the rest anywhere."""
    random = np.random.default_rng(0)
    boxes = np.vstack([on_objects(random, 1000, 5), layouts.small(random, 3000, extent=900)])
    scores, order = -np.arange(4000, dtype="float32"), random.permutation(4000)
    classes = class_count and random.integers(class_count, size=4000)
    check_nms(boxes[order].astype("float32"), scores[order], classes)
    assert 0 < to_grid[-1] <= 3000


def test_a_round_stops_when_it_holds_too_many(to_grid):
    """Rounds that keep nothing make the next ones long."""
    boxes = np.vstack([layouts.copies(None, 1), layouts.patch(None, 1100) + 200])
    boxes = np.vstack([np.tile([np.nan, 0, 1, 1], (900, 1)), boxes, boxes]).astype("float32")
    check_nms(boxes, -np.arange(len(boxes), dtype="float32"))
    assert to_grid


@pytest.mark.parametrize("class_count", [None, 2])
def test_a_dense_grid_is_laid_again_for_the_boxes_that_are_left(dtype, class_count):
    random = np.random.default_rng(0)
    centres, halves = random.uniform(0, 640, (6000, 2)), random.uniform(15, 120, (6000, 2))
    boxes = np.hstack([centres - halves, centres + halves]).astype(dtype)
    classes = class_count and random.integers(class_count, size=6000)
    check_nms(boxes, random.random(6000).astype(dtype), classes)
