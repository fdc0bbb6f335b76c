import dataclasses
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import PriorBox
from fixtures import oracles

from ..support import assert_same_bits, recorded

SOURCES = ("bigdl", "mindspore", "bolt", "caffe", "paddle_prior")
# The original wrote corrupt priors, and we refuse.
REFUSED = {"ratio_one_4var", "ratio_one_1var_f64", "ratio_zero_negative", "negative_ratio_clip"}
# The original failed, or wrote corrupt priors, and we give the right ones.
REPAIRED = {
    "stale_step",
    "stale_cache",
    "large_sizes_f32",
    "err_double_four_variances",
    "err_double_input",
    "err_one_variance",
    "err_nine_ratios",
}


def cases(keep, sources=SOURCES):
    return [case for source in sources for case in recorded(source) if keep(case.values[0])]


def agrees(case):
    return not case.error and case.id not in REFUSED | REPAIRED


def layer_of(case, **changes):
    names = {field.name for field in dataclasses.fields(PriorBox)}
    given = {
        name: value for name, value in case.params.items() if name in names and value is not None
    }
    paddle = "paddle-minmax" if case.params.get("min_max_aspect_ratios_order") else "paddle"
    dialect = {"caffe": "opencv", "paddle_prior": paddle}.get(case.source, case.source)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "clip has no effect")
        return PriorBox(**{**given, "dialect": dialect, **changes})


@pytest.mark.parametrize("case", cases(agrees))
def test_equals_the_original(backend, case):
    layer, feature = layer_of(case), case.params["feature_size"]
    out = backend.buffer(layer.output_shape(feature), case.params["dtype"])
    assert layer.generate(feature, out=out) is out
    reshaped = case.source in ("caffe", "paddle_prior")
    assert_same_bits(backend.get(out).reshape((2, -1, 4) if reshaped else out.shape), case.output)


@pytest.mark.parametrize("case", cases(agrees, ["caffe"]))
def test_caffe_is_opencv_with_sizes_cut(case):
    boxes = layer_of(case, dialect="caffe").generate(case.params["feature_size"]).reshape(2, -1, 4)
    if case.id == "fractional_size":
        assert boxes[0, 0, 0] == pytest.approx(-0.026367, abs=1e-6)
        assert (boxes[0, 1, 2] - boxes[0, 1, 0]) * 512 == pytest.approx(51.575, abs=1e-3)
    else:
        assert_same_bits(boxes, case.output)


@pytest.mark.parametrize(
    "case", cases(lambda case: case.id in REFUSED or (case.error and case.id not in REPAIRED))
)
def test_refuses_what_the_original_refuses_or_corrupts(case):
    with pytest.raises(ValueError, match=r"_sizes|aspect_ratios|variances|image_size|step"):
        layer_of(case)


@pytest.mark.parametrize("case", cases(lambda case: case.id in REPAIRED))
def test_works_where_the_original_fails(backend, case):
    layer, params = layer_of(case), case.params
    if "previous_feature_size" in params:
        layer.generate(params["previous_feature_size"], device=backend.name)
    out = layer.generate(params["feature_size"], dtype=params["dtype"], device=backend.name)
    boxes, variances = backend.get(out).reshape(2, -1, 4)
    names = (
        "min_sizes",
        "max_sizes",
        "aspect_ratios",
        "image_size",
        "feature_size",
        "step",
        "offset",
        "clip",
    )
    np.testing.assert_allclose(boxes, oracles.prior_boxes(*map(params.get, names)), atol=1e-6)
    assert (variances == np.float32(params["variances"])).all()
    if case.id == "large_sizes_f32":  # The first size's product does not overflow there.
        first = ~np.isnan(case.output.reshape(2, -1, 4)[0])
        assert_same_bits(boxes[first], case.output.reshape(2, -1, 4)[0][first])


@pytest.mark.parametrize("case", cases(agrees, ["bigdl", "mindspore", "bolt"]))
def test_infer_output(case):
    layer, (rows, columns) = layer_of(case), case.params["feature_size"]
    if case.source == "mindspore":
        assert layer.infer_output([rows, columns]) == (tuple(case.core_shape_hw), "float32")
        nhwc = layer.infer_output([1, rows, columns, 1], "float16")
        assert nhwc == (tuple(case.core_shape_nhwc), "float32")
    else:
        shape = tuple(getattr(case, "inferred_shape", case.output.shape))
        assert layer.infer_output([2, 3, rows, columns], case.output.dtype) == (
            shape,
            case.output.dtype,
        )


def test_only_bolt_takes_int8():
    bolt = PriorBox(30, (), 2, image_size=300, dialect="bolt")
    assert bolt.infer_output((1, 8, 2, 3), "int8") == ((1, 2, 72), "float16")
    with pytest.raises(TypeError, match=r"input_dtype .* int8"):
        dataclasses.replace(bolt, dialect="opencv").infer_output((1, 8, 2, 3), "int8")
    with pytest.raises(ValueError, match=r"\(N, C, H, W\)"):
        bolt.infer_output((2, 3))


sizes = st.lists(st.floats(1, 5000, width=32), min_size=1, max_size=3)
geometry = {
    "ratios": st.lists(st.sampled_from([2, 3, 1.3, 0.7, 5]), unique=True, max_size=3),
    "image_size": st.tuples(st.integers(1, 999), st.integers(1, 999)),
    "feature_size": st.tuples(st.integers(1, 4), st.integers(1, 5)),
    "step": st.none() | st.tuples(st.floats(0.1, 99), st.floats(0.1, 99)),
    "offset": st.floats(0, 1),
    "clip": st.booleans(),
}


@settings(max_examples=25)
@given(min_sizes=sizes, with_max=st.booleans(), settings=st.fixed_dictionaries(geometry))
def test_equals_the_oracle(backend, dtype, min_sizes, with_max, settings):
    max_sizes = [size * 1.7 + 1 for size in min_sizes] if with_max else []
    keywords = {name: settings[name] for name in ("image_size", "step", "offset", "clip")}
    layer = PriorBox(min_sizes, max_sizes, settings["ratios"], **keywords)
    feature = settings["feature_size"]
    out = backend.get(layer.generate(feature, dtype=dtype, device=backend.name))
    expected = oracles.prior_boxes(min_sizes, max_sizes, **settings).astype(dtype)
    assert_same_bits(out.reshape(2, -1, 4)[0], expected)


@pytest.mark.parametrize("dialect", ["opencv", "bigdl", "paddle"])
def test_float16_is_float32_converted(backend, dialect):
    layer = PriorBox(30.7, 61, [2, 3], image_size=301, dialect=dialect)
    half = layer.generate((3, 35), dtype="float16", device=backend.name)
    assert_same_bits(backend.get(half), layer.generate((3, 35)).astype("float16"))


def sides(layer):
    boxes = layer.generate(1).reshape(2, -1, 4)[0] * layer.image_size[0]
    return (boxes[:, 2:] - boxes[:, :2]).astype(float).round(2).tolist()


def test_order_within_a_cell():
    caffe = [[30, 30], [42.43, 42.43], [42.43, 21.21], [21.21, 42.43]]
    assert sides(PriorBox(30, 60, 2, image_size=300, dialect="caffe")) == caffe
    paddle = PriorBox(30, 60, 2, image_size=300, dialect="paddle")
    assert sides(paddle) == [caffe[0], *caffe[2:], caffe[1]]
    assert paddle.output_shape((5, 7)) == (2, 5, 7, 4, 4)
    several = sides(PriorBox([16, 32], (), 2, image_size=300))
    assert several == [
        [16, 16],
        [22.63, 11.31],
        [11.31, 22.63],
        [32, 32],
        [45.25, 22.63],
        [22.63, 45.25],
    ]


def test_is_a_frozen_value():
    layer = PriorBox([30], np.array([60]), [2], image_size=300, step=8)
    assert layer == PriorBox(30, 60, 2.0, image_size=(300, 300), step=[8, 8], variances=[0.1] * 4)
    assert {layer: 1}[pickle.loads(pickle.dumps(layer))] == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.clip = True


def test_mindspore_warns_that_it_ignores_clip():
    with pytest.warns(UserWarning, match="clip has no effect"):
        PriorBox(30, image_size=300, clip=True, dialect="mindspore")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_sizes": [np.nan]}, "min_sizes must be positive and finite"),
        ({"min_sizes": "30"}, "min_sizes must be a number"),
        ({"min_sizes": 1e30, "max_sizes": 2e30}, "outside float32's range"),
        ({"min_sizes": 0.5, "dialect": "caffe"}, "cuts a size below 1 to 0"),
        ({"min_sizes": 30.5, "dialect": "mindspore"}, "whole numbers"),
        ({"max_sizes": 20, "dialect": "caffe"}, "max_sizes must exceed"),
        ({"aspect_ratios": [np.inf]}, "aspect_ratios must be positive"),
        ({"image_size": (1, 2, 3)}, r"image_size must be a number or \(height, width\)"),
        ({"variances": [0.1, 0.1, 0.2, 0]}, "variances must be positive"),
        ({"offset": np.nan}, "offset must be finite"),
        ({"step": np.inf}, "step must be finite"),
        ({"flip": "no"}, "flip must be True or False"),
        ({"dialect": "tensorflow"}, "dialect must be one of opencv, .*'tensorflow'"),
    ],
)
def test_bad_settings(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PriorBox(**{"min_sizes": 30, "image_size": 300, **changes})


@pytest.mark.parametrize(
    ("feature", "keywords", "message"),
    [
        (0, {}, "feature_size must be whole, positive"),
        (2.5, {}, "feature_size must be whole, positive"),
        (2, {"dtype": "int32"}, "dtype must be float16, float32 or float64; got int32"),
        (2, {"device": "gpu"}, "device must be one of cpu, cuda"),
        (1, {"device": "cuda", "out": np.zeros((1, 2, 4), "f4")}, "out is not on device 'cuda'"),
        (1, {"dtype": "f8", "out": np.zeros((1, 2, 4), "f4")}, "out must have dtype float64"),
    ],
)
def test_bad_generate(feature, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PriorBox(30, image_size=300).generate(feature, **keywords)
