"""The seven rules against their oracles, and the inputs on which each is easily wrong."""

import math

import numpy as np
import pytest

import fastprior
from fastprior._core import elementary
from fastprior.assign.base import as_original
from fixtures import scenes

from . import matrix_oracles
from .cases import CLASSES, SIZE, assert_same, check, every_rule, predicting_rules, run, small_case

F = np.float32


@every_rule
def test_against_the_oracle(backend, name):
    positives = 0
    for seed in range(4 if backend.simulated else 40):
        positives += (check(backend, small_case(name, seed)).matched >= 0).sum()
    assert positives > 4


@every_rule
def test_larger_and_crowded(backend, name):
    """More boxes than queries; more cells than a run of candidates, or than a block's threads."""
    if backend.simulated:
        pytest.skip("too slow in the simulator")
    counts = (9, 1, 7) if name in scenes.HUNGARIAN else (70, 3)
    for seed in range(4):
        check(
            backend,
            small_case(name, seed, counts, scale=5, **{"layout": 5} if counts[0] == 9 else {}),
        )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("task-aligned", {"top_k": 5, "final_k": 3, "alpha": 0.7, "beta": 4.5}),
        ("task-aligned", {"top_k": 200, "alpha": 1, "beta": 2}),
        ("task-aligned", {"top_k": 2, "final_k": 2, "alpha": 0, "layout": (8,)}),
        ("focal", {"focal_alpha": 0.4, "focal_gamma": 1.5, "l1_weight": 0}),
        ("softmax", {"giou_weight": 1, "layout": 3}),
        ("atss", {"top_k": 1}),
        ("atss", {"top_k": 30}),
        ("simota", {"radius": 0.5, "top_k": 40, "iou_weight": 2, "class_weight": 0.5}),
        ("soft-label", {"radius": 0, "top_k": 3, "iou_weight": 1}),
        ("fcos", {"radius": 2.5, "layout": (2, 4, 8)}),
        ("max-iou", {"positive": 0.7, "negative": 0.3, "min_positive": 0.3}),
        ("max-iou", {"negative": 0, "rescue": "first"}),
        ("max-iou", {"rescue": "own"}),
        ("max-iou", {"negative": 0.5, "rescue": None}),
    ],
    ids=str,
)
def test_other_settings(backend, name, settings):
    for seed in range(1 if backend.simulated else 12):
        check(backend, small_case(name, seed, **settings))


@pytest.mark.parametrize("name", ["atss", "max-iou"])
def test_ignore_regions(backend, name):
    regions = [F([[0, 0, 22, 30], [28, 8, 50, 30]]), F([[0, 0, 40, 24]]), F([[-99, -99, 99, 99]])]
    for seed in range(1 if backend.simulated else 12):
        case = small_case(name, seed, ignore_iof=0.3)._replace(inputs={"regions": regions})
        matched = check(backend, case).matched
        assert (matched == -2).any(axis=1).tolist() == [True, False, True]  # The second is empty.


def one_image(name, boxes, layout, size=SIZE, **settings):
    labels = [np.zeros(len(boxes), int)]
    return scenes.case(name, [F(boxes)], labels, size, classes=CLASSES, layout=layout, **settings)


@pytest.mark.parametrize("side", [6, 7.9, 8])
def test_a_tiny_box_is_enlarged_to_the_second_stride(backend, side):
    box = [8 - side / 2, 8 - side / 2, 8 + side / 2, 8 + side / 2]
    case = one_image("task-aligned", [box], (8, 16, 32), (32, 32))
    case.inputs["predicted"][:] = box
    assert np.flatnonzero(check(backend, case).matched[0, :16] == 0).tolist() == [0, 1, 4, 5]


@pytest.mark.parametrize("name", ["task-aligned", "end-to-end"])
def test_metrics_of_zero_tie_with_all_points(backend, name):
    """So only the first points are kept; and a contested one goes to its first taker."""
    case = one_image(name, [[28, 12, 40, 24], [0, 0, 16, 8], [0, 0, 8, 12]], (4, 8, 16))
    case.inputs["predicted"][:] += 1000
    kept = check(backend, case).matched[0, :5].tolist()
    assert kept == ([1, 1, 1, 1, -1] if name == "task-aligned" else [1, -1, -1, -1, -1])


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize("top_k", [1, 9])
def test_atss_may_find_no_positive(backend, top_k):
    """With IoUs of a, a, a and a / 5 the threshold is 1.2 a. One candidate has no deviation."""
    case = one_image("atss", [[0, 0, 32, 10]], (10,), top_k=top_k)
    case = case._replace(priors=fastprior.point_grid((10, 40), [10]))
    assert (check(backend, case).matched == -1).all()


def test_the_last_box_takes_a_prior_from_a_better_one(backend):
    priors = F([[0, 0, 10, 10], [0, 0, 12, 10]])
    case = one_image("max-iou", [[0, 0, 12, 10], [0, 0, 4, 10]], priors, min_positive=0.3)
    assert check(backend, case).matched.tolist() == [[1, 0]]


@pytest.mark.parametrize("rescue", ["all", "first", "own"])
def test_a_box_that_overlaps_nothing_gets_nothing(backend, rescue):
    case = one_image(
        "max-iou", [[50, 50, 60, 60]], F([[0, 0, 9, 9], [9, 9, 20, 20]]), rescue=rescue
    )
    assert run(backend, case).matched.tolist() == [[-1, -1]]


@pytest.mark.parametrize("name", ["simota", "soft-label"])
def test_k_is_the_sum_of_the_best_ious(backend, name):
    case = one_image(name, [[2, 2, 22, 22]], (8,))
    case.inputs["predicted"][:] = [100, 100, 101, 101]
    case.inputs["predicted"][0, [6, 7, 11]] = [[2, 2, 22, 22], [2, 2, 22, 17], [2, 2, 22, 12]]
    case.inputs["scores"][:] = 0.5
    assert np.flatnonzero(check(backend, case).matched[0] == 0).tolist() == [6, 7]


@pytest.mark.parametrize("name", ["simota", "soft-label"])
def test_boxes_without_a_point_of_their_own(backend, name):
    """Alone such a box has an empty pool. Beside another it takes one of that box's points."""
    far = [900, 900, 901, 901]
    assert (check(backend, one_image(name, [far], (4, 8))).matched == -1).all()
    case = one_image(name, [far, [20, 4, 39, 23]], (4, 8), trained=False)
    case.labels[0][0], case.inputs["scores"][0, 15, 1] = 1, 0.9
    case.inputs["predicted"][0, 15] = [0, 0, 1, 1]
    # So far away, every soft-label cost is infinite, and the pool's first point wins.
    taken = np.flatnonzero(check(backend, case).matched[0] == 0).tolist()
    assert taken == [15 if name == "simota" else 26]


def test_fcos_rounds_areas_to_multiples_of_eight(backend):
    case = one_image("fcos", [[3, 3, 13, 12.9], [3, 3, 13, 12.5], [-1e4, -1e4, 1e4, 1e4]], (8,))
    assert set(check(backend, case).matched[0].tolist()) == {-1, 0}


@pytest.mark.parametrize("name", scenes.HUNGARIAN)
@pytest.mark.parametrize(("boxes", "queries"), [(5, 9), (6, 6), (9, 4), (150, 300), (200, 140)])
def test_hungarian_with_equal_optima(backend, name, boxes, queries):
    """No exchange of two queries' boxes lowers the cost, and both back ends choose alike."""
    if backend.simulated and boxes > 9:
        pytest.skip("too slow in the simulator")
    case = small_case(name, 2, (boxes,), layout=queries)
    case.boxes[0][1::2], case.labels[0][1::2] = case.boxes[0][0], case.labels[0][0]
    for part in case.inputs.values():
        part[0, ::2] = part[0, 0]
    found = run(backend, case)
    assert_same(found, case.run())
    own = {key: value[0] for key, value in case.inputs.items()}
    costs, _ = matrix_oracles.hungarian_costs(case.boxes[0], case.labels[0], **own, **case.settings)
    paid = np.vstack([costs, np.zeros(queries)])[found.matched[0]]
    assert len(set(found.matched[0].tolist()) - {-1}) == min(boxes, queries)
    assert (paid + paid.T - paid.diagonal() - paid.diagonal()[:, None]).min() > -1e-4


@pytest.mark.parametrize("box_format", ["xyxy", "xywh"])
def test_hungarian_in_other_formats(backend, box_format):
    case = small_case("focal", 1, coding="corners")
    expected = case.run()
    predicted = fastprior.box_convert(case.inputs["predicted"].reshape(-1, 4), "cxcywh", box_format)
    case = case._replace(
        boxes=[fastprior.box_convert(own, "cxcywh", box_format) for own in case.boxes],
        inputs=case.inputs | {"predicted": predicted.reshape(3, -1, 4)},
    )
    found = run(backend, case, box_format=box_format)
    np.testing.assert_array_equal(found.matched, expected.matched)
    np.testing.assert_allclose(found.targets, expected.targets, atol=1e-6)


@predicting_rules
@pytest.mark.parametrize("part", ["scores", "predicted"])
def test_a_stray_nan_never_matches_and_divergence_is_an_error(backend, name, part):
    case = small_case(name, 0, (3,), coding="corners")
    spoilt = np.flatnonzero(case.run().matched[0] >= 0)
    for nth, point in enumerate(spoilt):
        columns = slice(None) if part == "scores" else nth % 4
        case.inputs[part][0, point, columns] = [np.nan, np.inf, -np.inf][nth % 3]
    found = run(backend, case)
    assert (found.matched[0, spoilt] == -1).all()
    assert (found.matched >= 0).any()  # Others take their place.
    assert np.isfinite(found.quality).all()
    assert np.isfinite(found.targets).all()
    assert_same(found, case.run())
    case.inputs[part][:] = np.nan
    with pytest.raises(ValueError, match="predictions of image 0 are not finite"):
        run(backend, case)
    with pytest.warns(UserWarning, match="may have diverged"), backend.at_once_or_late():
        assert (run(backend, case, invalid="skip").matched == -1).all()


@pytest.mark.parametrize(
    ("name", "arguments", "exact"),
    [
        ("exp", np.linspace(-87, 88, 999), math.exp),
        ("exp10", np.linspace(-37, 38, 999), lambda x: 10**x),
        ("log", np.append(np.geomspace(1e-44, 1e38, 499), np.linspace(0.5, 2, 500)), math.log),
        ("log1p", np.outer([-1, 1], np.geomspace(1e-20, 0.999, 499)).ravel(), math.log1p),
        ("atan", np.geomspace(1e-4, 1e4, 999), math.atan),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_elementary_functions_are_within_three_ulps(name, arguments, exact):
    found = [getattr(elementary, name)(x) for x in F(arguments)]
    assert {type(y) for y in found} == {F}
    np.testing.assert_array_max_ulp(F(found), F([exact(float(x)) for x in F(arguments)]), 3)


def test_the_quick_logarithm_is_an_upper_bound():
    arguments = F(np.geomspace(1e-7, 2, 9999))
    excess = [elementary.above_log(x) for x in arguments] - np.log(arguments.astype(float))
    assert 0.001 < excess.min() < excess.max() < 0.07


def test_a_contested_point_without_overlap_goes_to_its_first_taker(backend):
    grid = fastprior.point_grid(64, (8, 16, 32))
    boxes = backend.put([[44, 44, 62, 62], [0, 0, 17, 17], [1, 1, 18, 18]], F)
    outputs = {
        "scores": backend.put(np.full((84, 1), 0.5), F),
        "predicted": backend.put(np.tile([200, 200, 210, 210], (84, 1)), F),
    }
    assigner = fastprior.TaskAlignedAssigner(grid)
    assert backend.get(assigner(boxes, None, **outputs).matched)[[0, 1, 8, 9]].tolist() == [1] * 4
    ultralytics = as_original(assigner)(boxes, None, **outputs)
    assert backend.get(ultralytics.matched)[[0, 1, 8, 9]].tolist() == [0] * 4


@pytest.mark.parametrize("name", [*scenes.HUNGARIAN, "soft-label"])
@pytest.mark.parametrize("masked", [0, 2])
def test_a_class_that_is_masked_with_minus_infinity(backend, name, masked):
    case = small_case(name, 1, (3,))
    case.labels[0][:] = [0, 1, 1] if name in scenes.HUNGARIAN else 1
    case.inputs["scores"][..., masked] = -80
    expected = case.run()
    assert (expected.matched >= 0).sum() >= 2
    case.inputs["scores"][..., masked] = -np.inf
    assert_same(run(backend, case), expected)


@predicting_rules
def test_logits_and_probabilities_are_not_taken_for_each_other(backend, name):
    case = small_case(name, 0, (3, 1), classes=8)
    scores = case.inputs["scores"]
    if name in scenes.PROBABILITIES:
        scores[:], message = np.log(scores / (1 - scores)), "must be probabilities, not logits"
    else:
        scores[:], message = 1 / (1 + np.exp(-scores)), "look like probabilities"
    scores[0, 0] = 0.5
    with pytest.raises(ValueError, match=message):
        run(backend, case)
