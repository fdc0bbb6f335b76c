"""Bad input that invalid="skip" does not excuse, and how a GPU reports it without waiting."""

import numpy as np
import pytest

import fastprior
from fastprior import Assigner, FCOSAssigner, HungarianAssigner, MaxIoUAssigner

from ..support import Backend, reporting_late

F = np.float32
GRID = fastprior.point_grid(32, (8, 16))
NORMALIZED = fastprior.PriorSet(GRID.boxes / 32, image_size=32, normalized=True, variances=1)
PIXELS, FRACTIONS = [4, 4, 20, 24], [0.1, 0.1, 0.6, 0.7]
either_way = pytest.mark.parametrize("invalid", ["raise", "skip"])


@either_way
@pytest.mark.parametrize("call", ["__call__", "sparse"])
@pytest.mark.parametrize(
    ("make", "priors", "right", "wrong", "cure"),
    [
        (Assigner, NORMALIZED, FRACTIONS, PIXELS, "divide pixels"),
        (MaxIoUAssigner, np.tile(NORMALIZED.boxes, (13, 1)), FRACTIONS, PIXELS, "divide pixels"),
        (Assigner, GRID, PIXELS, FRACTIONS, "multiply fractions"),
        (MaxIoUAssigner, np.tile(GRID.boxes, (13, 1)), PIXELS, FRACTIONS, "multiply fractions"),
        (FCOSAssigner, GRID, PIXELS, FRACTIONS, "multiply fractions"),
    ],
    ids=["normalized", "an array of fractions", "pixels", "an array of pixels", "points"],
)
def test_an_image_in_other_units_is_named(backend, invalid, call, make, priors, right, wrong, cure):
    run = getattr(make(priors, invalid=invalid), call)
    for boxes, image in ([right, wrong, wrong], 2), ([wrong] * 3, 0):
        with pytest.raises(ValueError, match=f"image {image} .*{cure}"), backend.at_once_or_late():
            run(backend.put(boxes, F), None, [1, 0, 2])


@either_way
def test_what_a_crop_leaves_is_no_sign_of_other_units(backend, invalid):
    for priors, odd, wrong in (
        (NORMALIZED, [-1.5, 0.2, 2.4, 3], PIXELS),
        (GRID, [0, 0, 0.5, 0.25], FRACTIONS),
    ):
        assigner = Assigner(priors, invalid=invalid)
        with backend.at_once_or_late():
            found = assigner(backend.put([odd], F), None, [0, 1])
        assert backend.get(found.matched).max(axis=1).tolist() == [-1, 0]
        with pytest.raises(ValueError, match="image 1 "), backend.at_once_or_late():
            assigner(backend.put([odd, odd, wrong], F), None, [1, 2])


def test_boxes_must_have_the_units_of_the_queries(backend):
    def match(boxes, predicted):
        outputs = {"scores": np.zeros((2, 3, 2), F), "predicted": np.tile(F(predicted), (2, 3, 1))}
        given = {name: backend.put(value) for name, value in outputs.items()}
        return HungarianAssigner()(backend.put(boxes, F), None, [1, 1], **given)

    small, large = [0.5, 0.5, 0.2, 0.2], [50, 50, 20, 20]
    for predicted in small, [0.9, 0.02, 0.9, 0.9]:  # A sigmoid's box may cross the border.
        with pytest.raises(ValueError, match=r"image 1 .*divide pixels"):
            match([small, large], predicted)
    with pytest.raises(ValueError, match=r"image 1 .*multiply fractions"):
        match([large, small], large)
    for predicted in large, [0] * 4:
        assert backend.get(match([large, large], predicted).matched).max() == 0


def test_boxes_must_have_the_units_of_the_calls_priors(backend):
    def match(box, priors):
        given = [backend.put(priors, F)]
        return MaxIoUAssigner()([backend.put([box], F)], None, priors=given).matched

    for priors, right, wrong in (NORMALIZED, FRACTIONS, PIXELS), (GRID, PIXELS, FRACTIONS):
        assert backend.get(match(right, priors.boxes)).max() == 0
        with pytest.raises(ValueError, match=r"image 0 .*(divide pixels|multiply fractions)"):
            match(wrong, priors.boxes)
    for slivers_or_padding in [[0, 0, 1, 1]], np.zeros((20, 4)):
        assert backend.get(match(PIXELS, slivers_or_padding)).max() == -1


@either_way
@pytest.mark.parametrize("make", [Assigner, FCOSAssigner])
@pytest.mark.parametrize(
    ("shape", "counts", "message"),
    [
        ((3, 4), [1, 1], "counts sum to 2, but boxes has 3 rows"),
        ((3, 4), [2, 9], "counts sum to 11, but boxes has 3 rows"),
        ((3, 4), [4, -1], "counts must not be negative"),
        ((3, 4), [], "counts sum to 0, but boxes has 3 rows"),
        ((2, 3, 4), [1, 4], "counts has 4, but boxes is padded to 3 rows"),
    ],
)
def test_counts_that_do_not_fit(backend, invalid, make, shape, counts, message):
    assigner, boxes = make(GRID, invalid=invalid), backend.put(np.broadcast_to(F(PIXELS), shape))
    with pytest.raises(ValueError, match=message):
        assigner(boxes, None, counts)
    is_late = backend.name == "cuda" and invalid == "skip"
    if is_late and counts == [1, 1]:  # A graph keeps its boxes at their largest size.
        with reporting_late():
            assert backend.get(assigner(boxes, None, backend.put(counts)).matched).max() == 0
        return
    message = "counts has a negative number, or" if is_late and counts else message
    with pytest.raises(ValueError, match=message), backend.at_once_or_late():
        assigner(boxes, None, backend.put(counts, "int32"))


def test_scores_of_the_other_kind_draw_a_warning_under_skip(backend):
    assigner = fastprior.TaskAlignedAssigner(GRID, invalid="skip")
    outputs = {"scores": backend.put(np.full((20, 3), -4, F)), "predicted": backend.put(GRID.boxes)}
    with pytest.warns(UserWarning, match="not logits"), backend.at_once_or_late():
        assigner(backend.put([PIXELS], F), None, **outputs)


def test_a_later_call_raises_a_late_error_once(monkeypatch):
    device, assigner = Backend("cuda"), Assigner(NORMALIZED, invalid="skip")
    good, bad = device.put([FRACTIONS], F), device.put([PIXELS], F)
    with reporting_late():
        assert device.get(assigner(bad).matched).max() == -1
        assigner(good)
        with monkeypatch.context() as patch:
            patch.setattr("time.monotonic", lambda: np.inf)
            with pytest.raises(ValueError, match=r"image 0 .*may be of an earlier call"):
                assigner(good)
            assert device.get(assigner(good).matched).max() == 0
