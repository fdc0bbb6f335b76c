"""Which prior gets which box."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import Assigner, PriorBox, PriorSet, preset
from fastprior.cpu.index.tiles import build_index
from fixtures import layouts, oracles

from .. import samples
from ..support import recorded

RULES = ["ssd", "retinanet", "dali", "caffe"]
VARIANCES = (0.1, 0.2, 0.25, 0.5)


def check_sparse(sparse, dense):
    images, priors = np.nonzero(dense.matched != -1)
    counts = np.bincount(images, minlength=len(dense.matched))
    np.testing.assert_array_equal(sparse.offsets, np.cumsum([0, *counts]), strict=True)
    np.testing.assert_array_equal(sparse.prior, priors.astype("int32"), strict=True)
    for name in ("matched", "labels", "deltas"):
        expected = getattr(dense, name)[images, priors]
        np.testing.assert_array_equal(getattr(sparse, name), expected, strict=True)


def check_against_oracle(backend, priors, images, **rule):
    assigner = Assigner(priors, variances=VARIANCES, background=77, ignore=-5, **rule)
    priors = np.asarray(priors)
    labels = [np.arange(len(boxes)) + 100 * (i + 1) for i, boxes in enumerate(images)]
    batch = list(map(backend.put, images)), list(map(backend.put, labels))
    out = backend.targets((len(images), len(priors)), priors.dtype)
    dense = backend.fetch(assigner(*batch, out=out))
    for i, boxes in enumerate(images):
        matched = oracles.match(priors, boxes, **rule)
        np.testing.assert_array_equal(dense.matched[i], matched)
        np.testing.assert_array_equal(dense.labels[i], np.append(labels[i], [-5, 77])[matched])
        expected = oracles.deltas(priors, boxes, matched, VARIANCES)
        np.testing.assert_allclose(dense.deltas[i], expected, rtol=1e-3, atol=1e-3)
    check_sparse(backend.fetch(assigner.sparse(*batch)), dense)


@pytest.mark.parametrize("case", recorded("assign"))
def test_equals_the_original(backend, case):
    params = {name: value for name, value in case.params.items() if name != "offset"}
    assigner = Assigner(case.priors, **params)
    batch = backend.put(case.boxes), backend.put(case.labels), case.counts
    out = backend.targets(case.matched.shape, labels="int32")
    assert assigner(*batch, out=out) is out
    dense = backend.fetch(out)
    # A box that overlaps no prior matches nothing here.
    np.testing.assert_array_equal(dense.matched, getattr(case, "matched_expected", case.matched))
    if case.params.get("offset", True):
        same = dense.matched == case.matched
        np.testing.assert_allclose(dense.deltas[same], case.targets[same], rtol=1e-4, atol=1e-4)
    if not backend.simulated:
        check_sparse(backend.fetch(assigner.sparse(*batch)), dense)


THRESHOLDS = [(0.5, None), (0.5, 0.25), (0.7, 0.3), (1.0, None), (1 / 3, 0.01), (0.2, None)]


@pytest.mark.parametrize("rule", RULES)
def test_pruned_equals_plain(backend, dtype, rule):
    most_priors, most_boxes, examples = (120, 6, 12) if backend.simulated else (6000, 40, 120)

    @settings(max_examples=examples)
    @given(st.integers(0, 2**32), st.sampled_from(samples.PRIOR_KINDS), st.sampled_from(THRESHOLDS))
    def check(seed, kind, thresholds):
        random = np.random.default_rng(seed)
        priors = kind(random, int(most_priors ** random.random() ** 0.5)).astype(dtype)
        images = [samples.mixed_boxes(random, n, priors) for n in random.integers(0, most_boxes, 3)]
        positive, negative = thresholds
        check_against_oracle(
            backend, priors, images, rule=rule, positive=positive, negative=negative
        )

    check()


@pytest.mark.parametrize("rule", RULES)
def test_priors_on_a_grid(backend, rule):
    """Their tiles come from the levels: thin, tiny and ragged ones, and ones clipped to no area."""
    most_cells, examples = (6, 3) if backend.simulated else (70, 60)

    @settings(max_examples=examples)
    @given(st.integers(0, 2**32))
    def check(seed):
        random = np.random.default_rng(seed)
        layer = functools.partial(PriorBox, image_size=99, clip=bool(seed % 2), variances=VARIANCES)
        priors = PriorSet.from_layers(
            (
                layer(random.uniform(2, 60), (), [2, 3][: random.integers(3)], step=step),
                (most_cells ** random.random(2)).astype(int).tolist(),
            )
            for step in random.choice([0, 0, 9], random.integers(1, 4))
        )
        images = [samples.mixed_boxes(random, n, priors.boxes) for n in (6, 0, 3)]
        # With all its boxes outside, an image would pass for one in pixels.
        images[0][-1] = images[2][-1] = 0.2, 0.3, 0.6, 0.9
        check_against_oracle(backend, priors, images, rule=rule)

    check()


@pytest.mark.parametrize("name", ["ssd300", "retinanet", "yolov5"])
def test_a_grids_index_lists_each_prior_once_and_is_as_tight_as_a_sorted_one(name):
    priors = preset(name)
    grids = [(*grid.cells, len(grid.sides)) for grid in priors.levels]
    spans = []
    for index in (build_index(priors.boxes, np.ones(4, "f4"), known) for known in (grids, ())):
        members = index.children[: index.levels[1]]
        assert np.array_equal(np.sort(members[members >= 0]), np.arange(len(priors)))
        twigs = index.blocks[index.levels[1] : index.levels[2]]
        spans.append((twigs[:, 2:4] - twigs[:, :2]).prod(axis=1).sum())
    assert spans[0] < 1.25 * spans[1]


@pytest.mark.parametrize("rule", RULES)
def test_small_boxes_inside_many_ssd300_priors(backend, rule):
    """Dozens of priors then tie but for rounding, which a bound without slack gets wrong."""
    random = np.random.default_rng(1)
    corner = random.random((3 if backend.simulated else 600, 2))
    boxes = np.hstack([corner, corner + random.uniform(0.002, 0.06, corner.shape)]).astype("f4")
    check_against_oracle(backend, preset("ssd300").boxes, [boxes], rule=rule)


@pytest.mark.parametrize("rule", RULES)
def test_more_boxes_than_priors_or_one_stage(backend, rule):
    random = np.random.default_rng(2)
    priors = samples.lattice_boxes(random, 9, extent=4).astype("float32")
    boxes = samples.lattice_boxes(random, 260, extent=4 if rule != "caffe" else 40).astype(
        "float32"
    )
    check_against_oracle(backend, priors, [boxes], rule=rule)


@pytest.mark.parametrize("rule", RULES)
def test_a_deep_index(rule, backend):
    """Enough priors for a fourth level. In the simulator they would take minutes to write."""
    random = np.random.default_rng(3)
    priors = samples.grid_boxes(random, 3000 if backend.simulated else 70_000).astype("float32")
    check_against_oracle(backend, priors, [samples.mixed_boxes(random, 4, priors)], rule=rule)


@pytest.mark.parametrize("rule", ["retinanet", "caffe"])
@pytest.mark.parametrize("layout", ["ordinary", "nested", "copies", "small", "all_sizes"])
def test_crowds_that_compete_for_priors(backend, dtype, rule, layout):
    """One image on each side of the count at which the CPU orders its tree of boxes."""
    random = np.random.default_rng(4)
    boxes = getattr(layouts, layout)(random, 12 if backend.simulated else 700)
    boxes = (boxes * 12 / boxes.max()).astype(dtype)
    priors = samples.grid_boxes(random, 12 if backend.simulated else 600).astype(dtype)
    check_against_oracle(backend, priors, [boxes[::7], boxes, boxes[:0]], rule=rule)
    if not backend.simulated:
        check_against_oracle(backend, priors, [boxes[::7]], rule=rule)


def test_more_rows_than_the_first_guess(backend):
    priors = np.tile(np.float32([0, 0, 10, 10]), (1100, 1))
    check_against_oracle(backend, priors, [priors[:1], priors[:0], priors[:1] + 1])


@pytest.mark.parametrize("rule", RULES)
def test_priors_without_area_never_match(backend, rule):
    priors = np.float32([[1, 1, 1, 1], [0, 2, 4, 2]])
    targets = Assigner(priors, variances=1, rule=rule)(backend.put([[0.0, 0, 4, 4]]))
    assert backend.get(targets.matched).tolist() == [-1, -1]


@pytest.mark.parametrize("rule", RULES)
def test_a_subnormal_iou_is_an_overlap_except_under_caffe(backend, rule):
    priors, box = np.float32([[0, 0, 1, 1]]), backend.put([[0, 0, 1e-20, 1e-20]], "float32")
    targets = backend.fetch(Assigner(priors, variances=1, rule=rule)(box))
    assert targets.matched.tolist() == [-1 if rule == "caffe" else 0]
    assert np.isfinite(targets.deltas).all()


A, B, NOTHING = 0, 1, -1
CASES = {
    "two boxes want one prior": (
        [[0, 0, 10, 10], [6, 0, 16, 10]],
        [[0, 0, 10, 10], [0, 0, 8, 10]],
        {"caffe": [A, B], "ssd": [B, NOTHING], "dali": [B, NOTHING], "retinanet": [A, NOTHING]},
    ),
    "a stray box": (
        [[0, 0, 10, 10], [6, 0, 16, 10]],
        [[100, 100, 110, 110]],
        {rule: [NOTHING, NOTHING] for rule in RULES},
    ),
    "a weak match": (
        [[0, 0, 10, 10], [0, 0, 12, 10]],
        [[0, 0, 12, 10], [0, 0, 4, 10]],
        {"retinanet": [A, A], "ssd": [B, A], "dali": [B, A], "caffe": [B, A]},
    ),
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", CASES)
def test_where_rules_differ(backend, name, rule):
    priors, boxes, expected = CASES[name]
    targets = Assigner(priors, variances=1, rule=rule)(backend.put(boxes))
    assert backend.get(targets.matched).tolist() == expected[rule]
