from functools import partial

import numpy as np
import pytest

import fastprior
from fastprior import PriorBox, anchor_grid, default_boxes

from ..support import assert_same_bits, recorded


@pytest.mark.parametrize("case", recorded("torchvision_priors"))
def test_equals_torchvision(case):
    params = dict(case.params)
    generator = anchor_grid if params.pop("generator") == "AnchorGenerator" else default_boxes
    priors = generator(**params)
    assert_same_bits(priors.boxes, case.output)
    assert len(priors.level_offsets) == len(params["feature_sizes"]) + 1


def test_anchors_have_no_half_cell_offset():
    anchors = anchor_grid([64], [1], image_size=256, feature_sizes=[16])
    assert anchors.boxes[0].tolist() == [-32, -32, 32, 32]
    assert (PriorBox(64, image_size=256).generate(16)[0, 0, :4] * 256).tolist() == [
        -24,
        -24,
        40,
        40,
    ]


MAPS = {"image_size": 64, "feature_sizes": [4, 2]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: anchor_grid([8], [1], **MAPS), "sizes has 1 levels, but feature_sizes has 2"),
        (lambda: anchor_grid([8, 9], [[1]], **MAPS), "aspect_ratios has 1 levels"),
        (lambda: anchor_grid([8, -9], [1], **MAPS), "sizes must be positive"),
        (lambda: anchor_grid([8, []], [1], **MAPS), "each level needs sizes"),
        (lambda: anchor_grid(8, [1], **MAPS), "sizes must be a list"),
        (lambda: anchor_grid([], [1], image_size=9, feature_sizes=[]), "at least one"),
        (lambda: default_boxes([2, 2], scales=[0.1, 0.2], **MAPS), "scales must have 3 values"),
        (lambda: default_boxes([2, 2], steps=[8], **MAPS), "steps has 1 levels"),
        (lambda: default_boxes([2, 2], min_ratio=0, **MAPS), "min_ratio must be positive"),
        (
            lambda: default_boxes([2], image_size=9, feature_sizes=[10**6]),
            "000 priors; a set holds",
        ),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    "make",
    [
        partial(anchor_grid, [16, 32], [1], **MAPS),
        partial(default_boxes, [[2], [2]], **MAPS),
        partial(fastprior.strided_anchors, 64, [16], scales=2, aspect_ratios=1),
        partial(fastprior.point_grid, 64, [16], scale=2),
        partial(fastprior.preset, "retinanet", 64),
    ],
    ids=lambda make: make.func.__name__,
)
def test_priors_carry_their_variances_from_assigning_to_decoding(make):
    variances, box = (0.1, 0.2, 0.3, 0.4), [10, 12, 40, 45]
    priors = make(variances=variances)
    assert (priors.variances, len(priors.levels)) == (variances, len(make().levels))
    targets = fastprior.Assigner(priors)([box])
    decoded = fastprior.decode(priors, targets.deltas)[targets.matched == 0]
    np.testing.assert_allclose(decoded[0], box, atol=1e-4)
    with pytest.warns(UserWarning, match="decode and detect will use those"):
        fastprior.Assigner(make(), variances=variances)
