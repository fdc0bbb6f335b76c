"""Prior generation beside OpenCV, torchvision, the mirror and the floor."""

import numpy as np
import pytest

import fastprior

from .floor import filler

SSD300 = "Priors, all SSD300 layers"
CELLS, SIZES = [38, 19, 10, 5, 3, 1], [30, 60, 111, 162, 213, 264, 315]
RATIOS, STEPS = [[2], [2, 3], [2, 3], [2, 3], [2], [2]], [8, 16, 32, 64, 100, 300]
VARIANCES = [0.1, 0.1, 0.2, 0.2]


@pytest.mark.parametrize("side", ["fastprior, out=", "fastprior, allocating", "mirror", "floor"])
def test_a_large_map(measure, size, side):
    cells = size(1024, 8)
    layer = fastprior.PriorBox(
        30, 60, 2, image_size=8 * cells, variances=VARIANCES, dialect="bigdl"
    )
    expected = layer.generate(cells)
    out = np.empty_like(expected)
    call = {
        "fastprior, out=": lambda: layer.generate(cells, out=out),
        "fastprior, allocating": lambda: layer.generate(cells),
        "mirror": lambda: fastprior.mirror.prior_box(layer, cells, out),
        "floor": filler(out),
    }[side]
    check = (
        None if side == "floor" else lambda result: np.testing.assert_array_equal(result, expected)
    )
    measure(f"Priors, a {cells} x {cells} map", side, call, check)


@pytest.mark.parametrize("side", ["tuned", "mirror"])
@pytest.mark.parametrize(
    ("dialect", "dtype"),
    [("bigdl", "float32"), ("bigdl", "float64"), ("mindspore", "float32"), ("bolt", "float32")],
)
def test_each_nest(measure, size, dialect, dtype, side):
    cells = size(512, 8)
    layer = fastprior.PriorBox(30, 60, [2, 3], image_size=8 * cells, dialect=dialect)
    expected = layer.generate(cells, dtype=dtype)
    out = np.zeros_like(expected)
    call = {
        "tuned": lambda: layer.generate(cells, out=out),
        "mirror": lambda: fastprior.mirror.prior_box(layer, cells, out),
    }[side]
    job = f"Priors, a {cells} x {cells} map, {dialect} in {dtype}"
    measure(job, side, call, lambda result: np.testing.assert_array_equal(result, expected))


@pytest.fixture
def layers():
    return [
        (
            fastprior.PriorBox(
                SIZES[i],
                SIZES[i + 1],
                RATIOS[i],
                image_size=300,
                variances=VARIANCES,
                step=STEPS[i],
            ),
            cells,
        )
        for i, cells in enumerate(CELLS)
    ]


def test_ssd300_into_buffers(measure, layers):
    jobs = [(layer, cells, layer.generate(cells)) for layer, cells in layers]
    measure(
        SSD300, "fastprior, out=", lambda: [layer.generate(n, out=out) for layer, n, out in jobs]
    )


def test_ssd300_allocating(measure, layers):
    measure(SSD300, "fastprior, allocating", lambda: [layer.generate(n) for layer, n in layers])


def test_ssd300_in_opencv(measure, layers):
    dnn = pytest.importorskip("cv2").dnn
    inputs = {"data": 300, **{f"map{i}": cells for i, cells in enumerate(CELLS)}}
    text = "".join(
        f'input: "{name}" input_shape {{ dim: [1, 1, {n}, {n}] }}\n' for name, n in inputs.items()
    )
    for i in range(len(CELLS)):
        text += (
            f'layer {{ name: "p{i}" type: "PriorBox" bottom: "map{i}" bottom: "data" top: "p{i}" '
            f"prior_box_param {{ min_size: {SIZES[i]} max_size: {SIZES[i + 1]} step: {STEPS[i]} "
            f"aspect_ratio: {RATIOS[i]} variance: {VARIANCES} flip: true clip: false }} }}\n"
        )
    net, outputs = (
        dnn.readNetFromCaffe(np.frombuffer(text.encode(), "u1")),
        [f"p{i}" for i in range(len(CELLS))],
    )
    for name, cells in inputs.items():
        net.setInput(np.zeros((1, 1, cells, cells), "f4"), name)

    def check(results):
        for result, (layer, cells) in zip(results, layers, strict=True):
            np.testing.assert_array_equal(result, layer.generate(cells))

    measure(SSD300, "OpenCV", lambda: net.forward(outputs), check)


def test_ssd300_in_torchvision(measure):
    """Its priors are as many, but its own: they are checked against the preset that has them."""
    utils, torch = (
        pytest.importorskip("torchvision.models.detection.anchor_utils"),
        pytest.importorskip("torch"),
    )
    scales = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05]
    generator = utils.DefaultBoxGenerator(RATIOS, scales=scales, steps=STEPS)
    args = (
        utils.ImageList(torch.empty(1, 3, 300, 300), [(300, 300)]),
        [torch.empty(n, n) for n in CELLS],
    )
    expected = fastprior.preset("ssd300-torchvision").boxes
    measure(
        SSD300,
        "torchvision",
        lambda: generator(*args),
        lambda result: np.testing.assert_array_equal(result[0], expected),
    )
