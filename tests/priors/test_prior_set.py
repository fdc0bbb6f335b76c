import copy
import dataclasses
import pickle

import numpy as np
import pytest

from fastprior import PriorBox, PriorSet, box_convert
from fastprior.priors.dialects import DIALECTS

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


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("cells", [(5, 7), (100, 90)])
def test_a_level_has_the_bits_of_its_layer(dialect, cells):
    """NumPy writes a small set, and the kernel a large one."""
    for clip, offset in [(False, 0.3), (DIALECTS[dialect].clips, 0), (False, -0.0)]:
        layer = PriorBox(30, 61, 2, image_size=(210, 97), clip=clip, offset=offset, dialect=dialect)
        expected = layer.generate(cells).reshape(2, -1)[0]
        assert PriorSet.from_layers([(layer, cells)]).boxes.tobytes() == expected.tobytes()


@pytest.mark.parametrize("change", [{"variances": 0.2}, {"image_size": 301}])
def test_layers_must_agree(change):
    layers = [(PriorBox(30, **{"image_size": 300, **more}), 1) for more in ({}, change)]
    with pytest.raises(ValueError, match=f"layer 1 has {next(iter(change))}"):
        PriorSet.from_layers(layers)


def test_keeps_a_read_only_copy_through_pickle(backend):
    boxes = backend.put([[0, 0, 1, 1]], "float32")
    priors = PriorSet(boxes, **SETTINGS)
    box_convert(backend.put([[0, 0, 5, 1]], "float32"), "xyxy", "xyxy", out=boxes)
    for kept in (priors, pickle.loads(pickle.dumps(priors))):
        assert kept.boxes.tolist() == [[0, 0, 1, 1]]
        assert not kept.boxes.flags.writeable
        assert repr(kept) == repr(priors)


@pytest.mark.parametrize(
    "through", [lambda same: same, copy.deepcopy, lambda kept: pickle.loads(pickle.dumps(kept))]
)
def test_levels_are_kept_and_read_only(through):
    layer = PriorBox(30, 120, image_size=(200, 300), offset=0.25)
    levels = through(PriorSet.from_layers([(layer, (2, 5)), (layer, 1)])).levels
    assert [(grid.cells, grid.step, grid.offset, grid.size) for grid in levels] == [
        ((2, 5), (100, 60), 0.25, 20),
        ((1, 1), (200, 300), 0.25, 2),
    ]
    assert levels[0].sides.tolist() == [[30, 30], [60, 60]]
    assert not levels[0].sides.flags.writeable
    assert through(PriorSet([[0, 0, 1, 1]], **SETTINGS)).levels == ()


def test_other_boxes_do_not_inherit_the_levels():
    priors = PriorSet.from_layers([(PriorBox(30, image_size=300), 2)])
    assert dataclasses.replace(priors, boxes=priors.boxes[::-1]).levels == ()
    with pytest.raises(dataclasses.FrozenInstanceError):
        priors.levels = ()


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
