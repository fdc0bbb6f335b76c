import contextlib
import sys
from pathlib import Path

import pytest

from fastprior import PriorBox, PriorSet, preset, read_prototxt
from fastprior._util.checks import require

from ..support import MODELS, assert_same_bits, check_recorded_model

INPUT = 'input: "data" input_shape { dim: 1 dim: 3 dim: 75 dim: 100 }\n'


def layer(kind, name, bottoms, rest=""):
    wiring = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {wiring} top: "{name}" {rest} }}\n'


def conv(name, bottom, settings, kind="Convolution"):
    return layer(
        kind, name, bottom, f'convolution_param {{ {settings} weight_filler {{ type: "x" }} }}'
    )


def pool(name, bottom, settings):
    return layer("Pooling", name, bottom, f"pooling_param {{ pool: MAX {settings} }}")


def prior(name, bottom, settings="min_size: 30"):
    return layer("PriorBox", name, f"{bottom} data", f"prior_box_param {{ {settings} }}")


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **keywords):
        (tmp_path / "net.prototxt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_prototxt(tmp_path / "net.prototxt", *args, **keywords)

    return read


def cut(name, bottom, settings):
    """The second of two parts."""
    text = layer("Slice", f"{name}_margin", bottom, f"slice_param {{ {settings} }}")
    return text.replace(" slice_param", f' top: "{name}" slice_param')


def shaped(kind, name, bottom, settings):
    return layer(kind, name, bottom, f"{kind.lower()}_param {{ {settings} }}")


def reshape(name, bottom, *dims, more=""):
    return shaped("Reshape", name, bottom, f"shape {{ dim: {list(dims)} }} {more}")


SHUFFLE = (
    conv("c", "data", "kernel_size: 1 num_output: 8")
    + reshape("groups", "c", 0, 2, 4, -1)
    + shaped("Permute", "mixed", "groups", "order: [0, 2, 1]")
)


def grids(priors):
    return [grid.cells for grid in priors.levels]


@pytest.mark.parametrize("name", MODELS)
def test_published_models(request, name):
    """The files belong to their authors, so they are not kept here."""
    folder = request.config.getoption("--models") or pytest.skip("needs --models")
    model = MODELS[name]
    path, numbers = (
        Path(folder) / model["params"]["file"],
        f"{model['head_boxes']} .* {model['total']}",
    )
    agrees = model["head_boxes"] == model["total"]
    with contextlib.nullcontext() if agrees else pytest.warns(UserWarning, match=numbers):
        check_recorded_model(read_prototxt(path, dialect="opencv"), name)
    named = {
        "vgg_ssd300_voc": "ssd300",
        "vgg_ssd512_voc": "ssd512",
        "mobilenet_ssd_voc": "mobilenet-ssd",
    }
    if name in named:
        assert_same_bits(read_prototxt(path).boxes, preset(named[name]).boxes)


def test_a_vgg_ssd300(read):
    halve, text = "kernel_size: 2 stride: 2", 'input: "data" input_dim: [1, 3, 300, 300]\n'
    text += pool("1", "data", halve) + pool("2", "1", halve) + pool("a", "2", halve)
    text += pool("4", "a", halve) + conv("b", "4", "kernel_size: 3 pad: 6 dilation: 6")
    for name, bottom, more in (
        ["c", "b", "stride: 2 pad: 1"],
        ["d", "c", "stride: 2 pad: 1"],
        ["e", "d", ""],
        ["f", "e", ""],
    ):
        text += conv(name, bottom, f"kernel_size: 3 {more}")
    sizes, steps = [30, 60, 111, 162, 213, 264, 315], [8, 16, 32, 64, 100, 300]
    for i, name in enumerate("abcdef"):
        settings = f"min_size: {sizes[i]} max_size: {sizes[i + 1]} step: {steps[i]} aspect_ratio: 2"
        text += prior(f"p{name}", name, settings + " aspect_ratio: 3" * (name in "bcd"))
    check_recorded_model(read(text), "vgg_ssd300_voc")


@pytest.mark.parametrize(
    ("body", "cells"),
    [
        (conv("x", "data", "kernel_size: 3 stride: 2"), (37, 49)),
        (conv("x", "data", "kernel_h: 1 kernel_w: 7 pad_w: 1 stride_h: 2 stride_w: 1"), (38, 96)),
        (conv("x", "data", "kernel_size: [3, 5] dilation: 2 dilation: 3 pad: [0, 1]"), (71, 90)),
        (conv("x", "data", "kernel_size: 4 stride: 2 pad: 1", "Deconvolution"), (150, 200)),
        (
            conv("x", "data", "kernel_size: 3 pad: 1 engine: CAFFE", "DepthwiseConvolution"),
            (75, 100),
        ),
        (pool("x", "data", "kernel_size: 2 stride: 2"), (38, 50)),
        (pool("x", "data", "kernel_size: 2 stride: 2 round_mode: FLOOR"), (37, 50)),
        (pool("x", "data", "kernel_size: 2 stride: 2 ceil_mode: false"), (37, 50)),
        (pool("x", "data", "kernel_size: 2 stride: 2 pad: 1"), (38, 51)),
        (pool("x", "data", "global_pooling: true"), (1, 1)),
        (layer("ReLU", "r", "data") + layer("Concat", "x", "r data"), (75, 100)),
        (layer("Concat", "x", "data data", "concat_param { axis: -1 }"), (75, 200)),
        (layer("Slice", "x", "data", "slice_param { slice_point: 1 }"), (75, 100)),
        (pool("s", "data", "kernel_size: 6") + layer("Crop", "x", "data s"), (70, 95)),
        (pool("x", "data", "kernel_size: 2") + pool("x", "x", "kernel_size: 2"), (73, 98)),
        (pool("x", "data", "kernel_size: [3, 5]"), (73, 96)),
        (cut("x", "data", "axis: -1"), (75, 50)),
        (cut("x", "data", "slice_dim: 2 slice_point: 5"), (70, 100)),
        (SHUFFLE + reshape("x", "mixed", 0, 8, -1, 100), (75, 100)),
        (reshape("x", "data", 25, -1, more="axis: 2"), (25, 300)),
        (layer("Flatten", "f", "data") + reshape("x", "f", 0, 1, -1, 50), (450, 50)),
        (shaped("Permute", "x", "data", "order: [0, 1, 3, 2]"), (100, 75)),
        (shaped("Tile", "x", "data", "axis: 2 tiles: 2"), (150, 100)),
        (shaped("Upsample", "x", "data", "scale: 2.0"), (150, 200)),
        (shaped("Upsample", "x", "data", "upsample_h: 7 upsample_w: 9"), (7, 9)),
        (shaped("Interp", "x", "data", "zoom_factor: 2"), (149, 199)),
        (shaped("Interp", "x", "data", "shrink_factor: 8 pad_end: -3"), (9, 13)),
        (shaped("Interp", "x", "data", "height: 7 width: 9"), (7, 9)),
        (shaped("Reorg", "x", "data", "stride: 5"), (15, 20)),
        (pool("g", "data", "global_pooling: true") + layer("Axpy", "x", "g data data"), (75, 100)),
        (layer("Exotic", "e", "data") + layer("Concat", "x", "data e"), (75, 100)),
    ],
)
def test_feature_map_sizes(read, body, cells):
    assert grids(read(INPUT + body + layer("Exotic", "aside", "x") + prior("p", "x"))) == [cells]


def test_tensorflows_padding_as_converters_write_it(read):
    text = 'input: "data" input_dim: [1, 3, 32, 32]'
    text += conv("c", "data", "kernel_size: 3 stride: 2 pad: 2")
    text += cut("rows", "c", "axis: 2 slice_point: 1") + cut("x", "rows", "axis: 3 slice_point: 1")
    priors = read(text + prior("p", "x", "min_size: 8"))
    assert (len(priors), (priors.boxes[0] * 32).tolist()) == (256, [-3, -3, 5, 5])


def test_a_fork_that_trains_at_several_sizes(read):
    def net(*sides):
        resizes = " ".join(f"resize_param {{ height: {side} width: {side} }}" for side in sides)
        return data("AnnotatedData", f"transform_param {{ {resizes} }}") + prior("p", "data")

    assert (grids(read(net(8, 12), 10)), grids(read(net(8, 8)))) == ([(10, 10)], [(8, 8)])
    with pytest.raises(ValueError, match=r"no fixed size.*pass image_size"):
        read(net(8, 12))


def data(kind, settings):
    return layer(kind, "data", "", settings)


RESIZE = "transform_param {{ resize_param {{ prob: 1 resize_mode: {} height: {} width: 100 }} }}"


@pytest.mark.parametrize(
    "head",
    [
        INPUT,
        'input: "data" input_dim: 1 input_dim: 3 input_dim: 75 input_dim: 100',
        'input: ["info", "data"] input_shape { dim: [1, 3] } input_shape { dim: [1, 3, 75, 100] }',
        data("Input", "input_param { shape: { dim: 1 dim: 3 dim: 75 dim: 100 } }"),
        data("DummyData", "dummy_data_param { shape { dim: [1, 3, 75, 100] } }"),
        data("MemoryData", "memory_data_param { channels: 3 height: 75 width: 100 }"),
        data("ImageData", "image_data_param { new_height: 75 new_width: 100 }"),
        data(
            "Data",
            "transform_param { crop_h: 75 crop_w: 100 resize_param { height: 99 width: 999 } }",
        ),
        data("AnnotatedData", 'top: "label" include { phase: TRAIN }' + RESIZE.format("WARP", 75)),
        data("AnnotatedData", "include { phase: TEST }" + RESIZE.format("WARP", 75))
        + data("AnnotatedData", "exclude { phase: TEST }" + RESIZE.format("WARP", 512)),
    ],
)
def test_each_way_to_state_the_input(read, head):
    text = head + "\n" + pool("x", "data", "kernel_size: 5 stride: 5") + prior("p", "x")
    stated, replaced = read(text), read(text, (20, 30))
    assert (stated.image_size, grids(stated)) == ((75, 100), [(15, 20)])
    assert (replaced.image_size, grids(replaced)) == ((20, 30), [(4, 6)])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("min_size: 30.9 aspect_ratio: 2", {"min_sizes": 30, "aspect_ratios": 2}),
        (
            "min_size: 9 aspect_ratio: 2.0f flip: false clip: true offset: 0",
            {"aspect_ratios": 2, "flip": False, "clip": True, "offset": 0},
        ),
        (
            "min_size: 9 step_h: 2 step_w: 3 variance: 0.3 img_size: 50",
            {"step": (2, 3), "variances": 0.3, "image_size": 50},
        ),
        ("min_size: 9 img_h: 50 img_w: 60", {"image_size": (50, 60)}),
    ],
)
def test_prior_box_fields_and_defaults(read, written, meant):
    expected = PriorSet.from_layers(
        [(PriorBox(**{"min_sizes": 9, "image_size": (75, 100), **meant}), (75, 100))]
    )
    priors = read(INPUT + prior("p", "data", written))
    assert_same_bits(priors.boxes, expected.boxes)
    assert repr(priors) == repr(expected)


def two_levels(channels=(4, 4), consumer="DetectionOutput", settings=""):
    text = (
        INPUT
        + pool("fine", "data", "kernel_size: 25 stride: 25")
        + pool("coarse", "fine", "global_pooling: true")
    )
    for name, count in zip(("fine", "coarse"), channels, strict=True):
        text += prior(f"{name}_p", name) + conv(
            f"{name}_c", name, f"kernel_size: 1 num_output: {count}"
        )
        text += layer("Permute", f"{name}_t", f"{name}_c") + layer(
            "Flatten", f"{name}_f", f"{name}_t"
        )
    text += layer("Concat", "priors", "coarse_p fine_p") + layer("Concat", "loc", "coarse_f fine_f")
    return text + (layer(consumer, "out", "loc loc priors", settings) if consumer else "")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("consumer", ["DetectionOutput", "MultiBoxLoss", None])
def test_the_models_order_and_its_head(read, consumer):
    assert grids(read(two_levels(consumer=consumer))) == [(1, 1), (3, 4)]
    with pytest.warns(
        UserWarning, match="predicts 253 boxes.* give 13 priors.*'fine_c' has 84 channels"
    ):
        assert len(read(two_levels((84, 4), consumer))) == 13


@pytest.mark.filterwarnings("error")
def test_a_head_with_boxes_for_each_class(read):
    settings = "detection_output_param { share_location: false num_classes: 3 }"
    assert len(read(two_levels((12, 12), settings=settings))) == 13


def test_a_forks_field_that_may_change_a_size_draws_a_warning(read):
    with pytest.warns(UserWarning, match=r"passed over: \['hole'\]"):
        read(INPUT + conv("x", "data", "kernel_size: 3 hole: 6 group: 2") + prior("p", "x"))


@pytest.mark.filterwarnings("error")
def test_unknown_fields_are_found_in_any_syntax_and_nowhere_else(read):
    decoys = r"""note: "\" prior_box_param { a: 1" tag: '} >' own { prior_box_param { b: 1 } }"""
    text = INPUT + layer("ReLU", "x", "data", decoys) + prior("p", "x", "min_size: 9 # c: 1 }\n")
    assert grids(read(text)) == [(75, 100)]
    listed = 'layer: [{ name: "a" }, < prior_box_param: < clip: true\n  density # why\n { } > >]'
    with pytest.raises(ValueError, match='6:3 : prior_box_param has no field named "density"'):
        read(text + listed)


def test_a_fixed_step_at_another_size_draws_a_warning(read):
    text = INPUT + conv("x", "data", "kernel_size: 75") + prior("p", "x", "min_size: 9 step: 50")
    with pytest.warns(UserWarning, match="'p' has 6 cells at its fixed step of 50"):
        read(text, 80)


def test_image_size_reaches_an_image_behind_other_layers(read):
    text = 'input: ["info", "raw"]' + layer("Scale", "data", "raw") + prior("p", "data")
    assert read(text, 6).image_size == (6, 6)


def test_as_editors_save_it(read):
    text = b"\xef\xbb\xbf\r\n# caf\xe9 {\r\n" + two_levels().replace("\n", " # }\r\n\r\n").encode()
    assert_same_bits(read(text).boxes, read(two_levels()).boxes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            INPUT + layer("Interp", "up", "data") + layer("ReLU", "x", "up") + prior("p", "x"),
            "'up' of type 'Interp'",
        ),
        (INPUT + layer("Exotic", "x", "data") + prior("p", "x"), "'x' of type 'Exotic'"),
        (INPUT + cut("x", "data", "axis: 2") + prior("p", "x"), "not cut 75 cells into 2 parts"),
        (INPUT + cut("x", "data", "axis: 2 slice_point: 75") + prior("p", "x"), "has no output"),
        (INPUT + reshape("x", "data", 0, 0, 9, 9) + prior("p", "x"), "does not fit the shape"),
        (INPUT + layer("Flatten", "x", "data") + prior("p", "x"), "'x' gives no feature map"),
        (INPUT + layer("Upsample", "x", "data") + prior("p", "x"), "states no scale"),
        (INPUT + prior("p", "typo"), "no layer before it makes: 'typo'"),
        (INPUT + conv("x", "data", "kernel_size: 99") + prior("p", "x"), "'x' has no output"),
        (
            INPUT + conv("x", "data", "kernel_size: 1 stride: 0") + prior("p", "x"),
            "positive kernel size and stride",
        ),
        (INPUT + prior("p", "data", "min_size: 9 density: 2"), '2:.*no field named "density"'),
        (
            INPUT + prior("p", "data", "min_size: 9 max_size: 8"),
            "PriorBox 'p': max_sizes must exceed",
        ),
        (INPUT + layer("PriorBox", "p", "data"), "bottoms must be a feature map and the image"),
        (
            INPUT + prior("p", "data") + layer("Dense", "d", "data") + layer("Concat", "c", "p d"),
            "joined with 'd'",
        ),
        ('input: "data"' + prior("p", "data"), "no fixed size for input 'data'; pass image_size"),
        (
            data("AnnotatedData", RESIZE.format("FIT_SMALL_SIZE", 75)) + prior("p", "data"),
            "no fixed size",
        ),
        (INPUT, "no PriorBox layer"),
        ("", "no PriorBox layer"),
        (INPUT + "layer { name: ", "not a prototxt"),
        ('{"images": []}', "not a prototxt"),
        (INPUT.encode("utf-16"), "not UTF-8"),
        ("a {" * 50_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=r"net\.prototxt: .*" + message):
        read(text)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf.descriptor_pb2", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[formats\]'"):
        require("google.protobuf.descriptor_pb2", "formats")
