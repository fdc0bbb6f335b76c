"""The prior nests. Paddle's IoU loop is tested beside `box_iou`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import PriorBox, mirror

from .priors.test_layer import agrees, cases, geometry, layer_of, sizes
from .support import assert_same_bits

DIALECTS = ["bigdl", "mindspore", "bolt"]


@pytest.mark.parametrize("case", cases(agrees, DIALECTS))
def test_equals_the_original(backend, case):
    # Bolt's float16 is its float32, rounded on store.
    out = backend.buffer(case.output.shape, np.promote_types(case.output.dtype, "float32"))
    assert mirror.prior_box(layer_of(case), case.params["feature_size"], out) is out
    assert_same_bits(backend.get(out).astype(case.output.dtype), case.output)


@pytest.mark.filterwarnings("ignore:clip has no effect")
@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=25)
@given(sizes, st.booleans(), st.booleans(), st.fixed_dictionaries(geometry))
def test_equals_the_tuned_kernel(backend, dtype, dialect, min_sizes, with_max, flip, drawn):
    min_sizes = np.trunc(min_sizes) if dialect == "mindspore" else np.array(min_sizes)
    keywords = {name: drawn[name] for name in ("image_size", "step", "offset", "clip")}
    max_sizes, ratios = min_sizes * 2 + 1 if with_max else (), [*drawn["ratios"], 1.7]
    layer = PriorBox(min_sizes, max_sizes, ratios, flip=flip, dialect=dialect, **keywords)
    expected = layer.generate(drawn["feature_size"], dtype=dtype)
    out = mirror.prior_box(layer, drawn["feature_size"], backend.buffer(expected.shape, dtype))
    assert_same_bits(backend.get(out), expected)


@pytest.mark.parametrize("feature", [(151, 173), (1, 30_000), (30_000, 1), (297, 301)])
@pytest.mark.parametrize(
    ("dialect", "dtype"), [("bigdl", "f4"), ("bigdl", "f8"), ("mindspore", "f4"), ("bolt", "f4")]
)
def test_large_maps_on_threads(dialect, dtype, feature):
    low, clip = (30, False) if dialect == "mindspore" else (30.5, True)
    layer = PriorBox([low, 45], [60, 99], [2, 3], image_size=(700, 900), clip=clip, dialect=dialect)
    expected = mirror.prior_box(layer, feature, np.empty(layer.output_shape(feature), dtype))
    assert_same_bits(layer.generate(feature, dtype=dtype), expected)


def test_other_dialects_and_dtypes_are_refused():
    with pytest.raises(ValueError, match="dialect 'bigdl', 'mindspore' or 'bolt'"):
        mirror.prior_box(PriorBox(30, image_size=300), 1, np.empty((1, 2, 4), "f4"))
    layer = PriorBox(30, image_size=300, dialect="bigdl")
    with pytest.raises(TypeError, match="float32 or float64; got float16"):
        mirror.prior_box(layer, 1, np.empty((1, 2, 4), "f2"))
