import pytest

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
