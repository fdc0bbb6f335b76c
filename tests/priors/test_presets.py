import numpy as np
import pytest

from fastprior import box_convert, preset, preset_names
from fastprior.priors.presets import PRESETS

from ..support import assert_same_bits, check_recorded_model, recorded


def test_ssd300_is_the_recorded_layers():
    levels = [case.values[0].output for case in recorded("caffe", lambda c: "ssd300" in c.id)]
    priors = preset("ssd300", 300)
    assert_same_bits(priors.boxes, np.concatenate(levels, axis=1)[0])
    assert priors.level_offsets == (0, 5776, 7942, 8542, 8692, 8728, 8732)
    assert (priors.variances, priors.normalized) == ((0.1, 0.1, 0.2, 0.2), True)


def test_unknown_name_lists_the_presets():
    with pytest.raises(ValueError, match=r"one of ssd300.*got 'yolo'"):
        preset("yolo")


@pytest.mark.parametrize("name", preset_names()[:5])
def test_fixed_size(name):
    with pytest.raises(ValueError, match=r"fixed image_size .* read_prototxt"):
        preset(name, 600)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("ssd300", "vgg_ssd300_voc"),
        ("ssd512", "vgg_ssd512_voc"),
        ("mobilenet-ssd", "mobilenet_ssd_voc"),
    ],
)
def test_caffe_presets_have_their_files_settings(name, model):
    side, _, build = PRESETS[name]
    check_recorded_model(build(image_size=side, dialect="opencv"), model)


def test_ssd512_cuts_its_sizes():
    boxes = preset("ssd512").boxes
    assert boxes[0, 0] == pytest.approx(-0.026367, abs=1e-6)
    assert (boxes[1, 2] - boxes[1, 0]) * 512 == pytest.approx(51.575, abs=1e-3)


MODELS = {"ssd300": "ssd300-torchvision", "fasterrcnn": "faster-rcnn"}


@pytest.mark.parametrize("case", recorded("torchvision_priors", lambda case: "model" in case.note))
def test_torchvision_presets(case):
    model = case.id.partition("_")[0]
    priors = preset(MODELS.get(model, model), case.params["image_size"])
    assert_same_bits(priors.boxes, case.output)
    assert priors.variances == ((0.1, 0.1, 0.2, 0.2) if "ssd" in model else (1,) * 4)
    assert not priors.normalized


def test_default_sizes():
    counts = [8732, 24564, 1917, 8732, 3234, 120087, 159882, 16800, 21824]
    counts += [13343, 25200, 49104, 1917, 120087, 8732, 13343]
    assert [len(preset(name)) for name in preset_names()] == counts


CENTRED = [0.5]
FACES = {
    "retinaface": {
        8: {16: CENTRED, 32: CENTRED},
        16: {64: CENTRED, 128: CENTRED},
        32: {256: CENTRED, 512: CENTRED},
    },
    "faceboxes": {
        32: {32: [0, 0.25, 0.5, 0.75], 64: [0, 0.5], 128: CENTRED},
        64: {256: CENTRED},
        128: {512: CENTRED},
    },
}


@pytest.mark.parametrize("name", FACES)
@pytest.mark.parametrize(("height", "width"), [(480, 640), (333, 129), (1, 1)])
def test_face_presets(name, height, width):
    centred = np.float32(
        [
            [(column + dx) * step / width, (row + dy) * step / height, size / width, size / height]
            for step, sizes in FACES[name].items()
            for row, column in np.ndindex(-(-height // step), -(-width // step))
            for size, offsets in sizes.items()
            for dy in offsets
            for dx in offsets
        ]
    )
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    priors = preset(name, (height, width))
    assert_same_bits(priors.boxes, np.hstack([centres - halves, centres + halves]))
    assert priors.normalized


def test_retinaface_at_vga():
    centred = box_convert(preset("retinaface", (480, 640)).boxes, "xyxy", "cxcywh")
    assert len(centred) == 12_600
    np.testing.assert_allclose(centred[0], [4 / 640, 4 / 480, 16 / 640, 16 / 480], rtol=1e-6)
    assert centred[2, 0] == pytest.approx(12 / 640)


def test_tensorflows_ssd_priors():
    priors = preset("tf-ssd")
    centred = box_convert(priors.boxes, "xyxy", "cxcywh")
    first = [(0.1, 0.1), (0.2 * 2**0.5, 0.2 / 2**0.5), (0.2 / 2**0.5, 0.2 * 2**0.5)]
    np.testing.assert_allclose(centred[:3], np.c_[np.full((3, 2), 0.5 / 19), first], atol=1e-6)
    widths = [0.95 * ratio**0.5 for ratio in (1, 2, 0.5, 3, 0.3333)] + [0.95**0.5]
    np.testing.assert_allclose(centred[-6:, 2], widths, atol=1e-6)
    assert np.abs(priors.boxes - preset("mobilenet-ssd").boxes).max() == pytest.approx(
        0.55, abs=0.01
    )
    wide = box_convert(preset("tf-ssd", (300, 600)).boxes, "xyxy", "cxcywh")
    np.testing.assert_allclose(wide[0, 2:], [0.05, 0.1], atol=1e-6)


def test_the_order_of_yolov5s_and_efficientdets_priors():
    centred = box_convert(preset("yolov5", (32, 64)).boxes, "xyxy", "cxcywh")
    expected = [[4, 4, 10, 13], [12, 4, 10, 13], [4, 4, 16, 30], [48, 16, 373, 326]]
    assert centred[[0, 1, 32, -1]].tolist() == expected
    centred = box_convert(preset("efficientdet").boxes, "xyxy", "cxcywh")
    expected = [[4, 4, 44.8, 22.4], [4, 4, 40.3175, 40.3175], [12, 4, 32, 32]]
    np.testing.assert_allclose(centred[[1, 3, 9]], expected, atol=1e-4)


def test_mmdetections_anchors_keep_their_stride_and_are_not_rounded():
    centred = box_convert(preset("retinanet-mmdet", (800, 1344)).boxes, "xyxy", "cxcywh")
    np.testing.assert_allclose(centred[0], [0, 0, 32 * 2**0.5, 32 / 2**0.5], atol=1e-5)
    np.testing.assert_allclose(centred[-1, :2], [1280, 768], atol=1e-3)
