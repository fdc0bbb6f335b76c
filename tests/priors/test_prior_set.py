import pickle

import numpy as np
import pytest

from fastprior import PriorBox, PriorSet

SETTINGS = {"image_size": 10, "normalized": False, "variances": 1}


def test_from_layers_concatenates_the_boxes():
    layers = [
        (PriorBox(30, 60, 2, image_size=(200, 300)), (2, 3)),
        (PriorBox(90, image_size=(200, 300)), 1),
    ]
    priors = PriorSet.from_layers(iter(layers))
    expected = np.vstack([layer.generate(size).reshape(2, -1, 4)[0] for layer, size in layers])
    np.testing.assert_array_equal(np.asarray(priors), expected, strict=True)
    assert (len(priors), priors.level_offsets) == (25, (0, 24, 25))
    assert (priors.image_size, priors.normalized, priors.variances) == (
        (200, 300),
        True,
        (0.1,) * 4,
    )


@pytest.mark.parametrize("change", [{"variances": 0.2}, {"image_size": 301}])
def test_layers_must_agree(change):
    layers = [(PriorBox(30, **{"image_size": 300, **more}), 1) for more in ({}, change)]
    with pytest.raises(ValueError, match=f"layer 1 has {next(iter(change))}"):
        PriorSet.from_layers(layers)


def test_keeps_a_read_only_copy_through_pickle(backend):
    boxes = backend.put([[0, 0, 1, 1]], "float32")
    priors = PriorSet(boxes, **SETTINGS)
    boxes[0, 2] = 5
    for kept in (priors, pickle.loads(pickle.dumps(priors))):
        assert kept.boxes.tolist() == [[0, 0, 1, 1]]
        assert not kept.boxes.flags.writeable
        assert repr(kept) == repr(priors)


@pytest.mark.parametrize(
    ("boxes", "offsets", "message"),
    [
        ([[0, 0, 1, 1], [2, 0, 1, 1]], None, r"row 1 is \[2.0, 0.0, 1.0, 1.0\]"),
        ([[0, np.nan, 1, 1]], None, "row 0 .* must be finite"),
        ([[0, 0, 1, np.inf]], None, "row 0 .* must be finite"),
        ([], None, "from 1 to"),
        ([0, 0, 1, 1], None, r"shape \(N, 4\)"),
        ([[0, 0, 1, 1]], [0, 2], "level_offsets must rise from 0 to 1"),
        ([[0, 0, 1, 1]], [], "level_offsets must rise from 0 to 1"),
    ],
)
def test_bad_priors(boxes, offsets, message):
    with pytest.raises(ValueError, match=message):
        PriorSet(boxes, level_offsets=offsets, **SETTINGS)


def test_too_many_priors_are_refused_before_any_is_made():
    with pytest.raises(ValueError, match="10,000,000,000 priors"):
        PriorSet.from_layers([(PriorBox(30, image_size=300), 100_000)])
