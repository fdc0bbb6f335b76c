"""`box_pairs`, `nms` and `merge_boxes`, against what follows from the matrix."""

import tracemalloc

import numpy as np
import pytest

from fastprior import box_iou, box_pairs, merge_boxes, nms

from ..support import assert_same_bits
from .oracles import KINDS, greedy, scattered


def scene(backend, seed, dtype, angle, large=900):
    """With copies of one box, a giant, an empty box and an infinite one."""
    count = 23 if backend.simulated else large
    boxes = scattered(count, seed, dtype, angle, 8 * count**0.5)
    boxes[: count // 3 : 2] = scattered(1, 0, dtype, angle)
    boxes[1, 2:4], boxes[3, 2:4], boxes[5, 2] = 1e4, 0 if angle else boxes[3, :2], 1e30
    boxes[5, 3] = np.inf if seed % 2 else 1e30
    return boxes


def usable_matrix(first, second, **settings):
    table = np.nan_to_num(box_iou(first, second, **settings), nan=0)
    table[[3, 5]], table[:, [3, 5]] = 0, 0
    return table


def assert_pairs(found, table, wanted):
    first, second = np.nonzero(wanted)
    assert len(first)
    np.testing.assert_array_equal(found.first, first, strict=True)
    np.testing.assert_array_equal(found.second, second, strict=True)
    assert_same_bits(found.overlap, table[first, second])


@pytest.mark.parametrize(("metric", "angle"), KINDS)
@pytest.mark.parametrize("threshold", [0, 0.3])
def test_pairs_are_the_matrixs_entries(backend, dtype, metric, angle, threshold):
    first, second = scene(backend, 1, dtype, angle, 400), scene(backend, 3, dtype, angle)
    settings = {"metric": metric, "angle": angle}
    table = usable_matrix(first, second, **settings)
    found = backend.fetch(
        box_pairs(*map(backend.put, (first, second)), threshold=threshold, **settings)
    )
    assert_pairs(found, table, np.float64(table) > threshold)
    assert found.offsets.tolist() == [0, len(found.first)]


@pytest.mark.parametrize("angle", [None, "degrees-ccw"])
@pytest.mark.parametrize("is_one_set", [False, True])
def test_only_an_images_own_boxes_meet(backend, angle, is_one_set):
    sets = [scene(backend, seed, "f4", angle) for seed in (1, 1 if is_one_set else 3)]
    count = len(sets[0])
    counts = [[0, 7, 0, count // 2, count - 7 - count // 2, 0]] * 2
    if not is_one_set:
        counts[1] = [2, 17, 1, count - 20, 0, 0]
    images = [np.repeat(np.arange(6), own) for own in counts]
    table = usable_matrix(*sets, angle=angle)
    wanted = (table > 0) & (images[0][:, None] == images[1])
    given = {"boxes1": backend.put(sets[0]), "counts1": backend.put(counts[0])}
    if is_one_set:
        wanted = np.triu(wanted, 1)
    else:
        given |= {"boxes2": backend.put(sets[1]), "counts2": counts[1]}
    found = backend.fetch(box_pairs(**given, angle=angle))
    assert_pairs(found, table, wanted)
    assert (
        np.diff(found.offsets).tolist() == np.bincount(images[0][found.first], minlength=6).tolist()
    )


def test_only_boxes_of_one_class_meet(backend):
    boxes = scene(backend, 1, "f4", None)
    ours, theirs = np.arange(len(boxes)) % 3, np.arange(len(boxes)) // 2 % 3
    table, given = usable_matrix(boxes, boxes), backend.put(boxes)
    found = backend.fetch(box_pairs(given, classes=backend.put(ours)))
    assert_pairs(found, table, np.triu((table > 0) & (ours[:, None] == ours), 1))
    found = backend.fetch(box_pairs(given, given, classes=(backend.put(ours), backend.put(theirs))))
    assert_pairs(found, table, (table > 0) & (ours[:, None] == theirs))
    with pytest.raises(ValueError, match="classes must be a pair"):
        box_pairs(given, given, classes=ours.tolist())


@pytest.mark.parametrize(("metric", "angle"), KINDS)
def test_a_threshold_of_1_finds_copies_and_nested_boxes(backend, dtype, metric, angle):
    rows = np.array([[3.3, 4.1, 20.7, 9.3, 0.7], [3.3, 4.1, 20.2, 9.3, 0.7]], dtype)[[0, 1, 0]]
    boxes = backend.put(rows[:, : 5 if angle else 4])
    found = backend.fetch(box_pairs(boxes, threshold=1, metric=metric, angle=angle))
    nested = {"ios": [(0, 1), (0, 2), (1, 2)], "iof": [(0, 2), (1, 2)]}
    assert list(zip(found.first, found.second, strict=True)) == nested.get(metric, [(0, 2)])


@pytest.mark.parametrize("count", [0, 1, 2, 8, 9, 16, 17, 65, 257])
def test_every_depth_of_the_index(backend, count):
    chain = np.arange(count, dtype="f4")[:, None] * np.float32([1, 0, 1, 0]) + np.float32(
        [0, 0, 2, 1]
    )
    found = backend.fetch(box_pairs(backend.put(chain)))
    assert found.first.tolist() == (found.second - 1).tolist() == list(range(count - 1))
    nothing, some = backend.put(chain[:0]), backend.put(chain)
    for pair in (nothing, some), (some, nothing):
        assert backend.get(box_pairs(*pair).offsets).tolist() == [0, 0]
    kept = nms(some, backend.put(-chain[:, 0]), 0.4, metric="ios")
    assert backend.get(kept).tolist() == list(range(0, count, 2))


def test_pairs_name_bad_arguments(backend):
    boxes = backend.put(np.ones((3, 4)))
    for settings, message in [
        ({"threshold": -0.5}, "threshold must be from 0 to 1"),
        ({"counts1": [1, 1]}, "counts1 sum to 2, but boxes1 has 3 rows"),
        ({"counts2": [3]}, "counts2 needs boxes2"),
        ({"boxes2": boxes, "counts1": [3]}, "both counts1 and counts2"),
        ({"boxes2": boxes, "counts1": [3], "counts2": [1, 2]}, "1 images, but counts2 has 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            box_pairs(boxes, **settings)


def test_far_too_many_pairs_are_refused_after_a_sample(monkeypatch):
    """To count 4e10 would take this test minutes."""
    monkeypatch.setattr("fastprior._util.memory.free_memory", lambda: (1e10, "this machine"))
    with pytest.raises(ValueError, match=r"or more pairs needs [\d,.]+ GB"):
        box_pairs(*[np.tile(np.float32([0, 0, 1, 1]), (200_000, 1))] * 2)


def test_one_busy_box_in_the_sample_is_no_reason_to_refuse(monkeypatch):
    monkeypatch.setattr("fastprior._util.memory.free_memory", lambda: (1e8, "this machine"))
    boxes = np.arange(100_000.0)[:, None] * [2, 0, 2, 0] + [0, 0, 1, 1]
    boxes[0, 2] = 1e6
    assert len(box_pairs(boxes).first) == len(boxes) - 1


def test_memory_follows_the_boxes_and_the_pairs():
    boxes = scattered(50_000, 0, "f4", spread=5000)
    box_pairs(boxes[:9])
    tracemalloc.start()
    pairs = len(box_pairs(boxes).first)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 20 * pairs < peak < 300 * len(boxes) + 24 * pairs


@pytest.mark.parametrize(("metric", "angle"), KINDS)
@pytest.mark.parametrize("has_classes", [False, True])
def test_nms_is_greedy_on_the_matrix(backend, dtype, metric, angle, has_classes):
    boxes, random = scene(backend, 1, dtype, angle), np.random.default_rng(0)
    scores = random.integers(0, 50, len(boxes)).astype("f4")
    classes = random.integers(0, 3, len(boxes)) if has_classes else None
    settings = {"metric": metric, "angle": angle}
    table = usable_matrix(boxes, boxes, **settings)
    kept, _ = greedy(table.T if metric == "iof" else table, scores, 0.25, classes)
    kept = kept[kept != 5] if angle else kept  # A rotated box that is not finite counts as NaN.
    given = backend.put(boxes), backend.put(scores), 0.25
    settings["classes"] = None if classes is None else backend.put(classes)
    assert 3 < len(kept) < len(boxes)
    np.testing.assert_array_equal(backend.get(nms(*given, **settings)), kept, strict=True)
    np.testing.assert_array_equal(backend.get(nms(*given, max_kept=3, **settings)), kept[:3])


def test_nms_of_more_rotated_boxes_than_a_gpu_takes_at_once(backend):
    if backend.simulated:
        pytest.skip("too slow for the simulator")
    boxes, scores = scattered(4300, 0, "f4", "radians-cw", 150), np.arange(4300.0)
    kept, _ = greedy(box_iou(boxes, boxes, angle="radians-cw"), scores, 0.125)
    ours = nms(backend.put(boxes), backend.put(scores), 0.125, angle="radians-cw")
    np.testing.assert_array_equal(backend.get(ours), kept)


@pytest.mark.parametrize("metric", ["ios", "iou"])
@pytest.mark.parametrize("has_classes", [False, True])
def test_merged_boxes_are_their_groups_hulls(backend, dtype, metric, has_classes):
    boxes, random = scene(backend, 1, dtype, None), np.random.default_rng(0)
    scores, classes = random.random(len(boxes)), random.integers(0, 1 + has_classes, len(boxes))
    scores[1] = 0  # The giant would take all.
    kept, group = greedy(usable_matrix(boxes, boxes, metric=metric), scores, 0.5, classes)
    members = [boxes[group == nth] for nth in range(len(kept))]
    hulls = np.array([[*own[:, :2].min(axis=0), *own[:, 2:].max(axis=0)] for own in members])
    # Last come a box with a NaN, and one whose score is.
    given = np.vstack([boxes, boxes[:1] * np.nan, boxes[:1]]), np.append(scores, [2, np.nan])
    classes = backend.put(np.append(classes, [0, 0])) if has_classes else None
    ours = merge_boxes(*map(backend.put, given), 0.5, metric=metric, classes=classes)
    for part, expected in zip(ours, (hulls, kept, np.append(group, [-1, -1])), strict=True):
        np.testing.assert_array_equal(backend.get(part), expected, strict=True)


def test_merging_nothing(backend):
    ours = merge_boxes(backend.put(np.empty((0, 4))), backend.put(np.empty(0)), 0.5)
    assert [part.shape for part in ours] == [(0, 4), (0,), (0,)]
