"""Well-known models' priors, by name. docs/priors.md says how each was checked."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from .._util import checks
from .._util.kinds import Numbers, Size
from .._util.torch_compat import uncompiled
from . import generators as anchors
from .dialects import DialectName
from .generators import (
    SSD_VARIANCES,
    Pair,
    anchor_grid,
    default_boxes,
    face_squares,
    maps_at,
    point_grid,
)
from .layer import PriorBox
from .prior_set import PriorSet

PresetName: TypeAlias = Literal[
    "ssd300",
    "ssd512",
    "mobilenet-ssd",
    "ssd300-torchvision",
    "ssdlite320",
    "retinanet",
    "faster-rcnn",
    "retinaface",
    "faceboxes",
    "fcos",
    "yolov5",
    "efficientdet",
    "tf-ssd",
    "retinanet-mmdet",
    "ssd300-mmdet",
    "atss",
]


class _Preset(NamedTuple):
    side: int
    fixed: bool
    build: Callable[..., PriorSet]


def _caffe(
    layers: list[tuple[Any, ...]], *, image_size: Pair, dialect: DialectName = "caffe"
) -> PriorSet:
    layer = partial(PriorBox, image_size=image_size, variances=SSD_VARIANCES, dialect=dialect)
    return PriorSet.from_layers(
        (layer(low, high, ratios, step=step), cells) for cells, low, high, ratios, step in layers
    )


def _pyramid(
    sizes: list[Any], strides: list[int], ratios: Any = (0.5, 1, 2), *, image_size: Pair
) -> PriorSet:
    maps = maps_at(image_size, strides)
    return anchor_grid(sizes, ratios, image_size=image_size, feature_sizes=maps)


# Feature side, min size, max size, ratios, step.
_SSD300 = [
    (38, 30, 60, [2], 8),
    (19, 60, 111, [2, 3], 16),
    (10, 111, 162, [2, 3], 32),
    (5, 162, 213, [2, 3], 64),
    (3, 213, 264, [2], 100),
    (1, 264, 315, [2], 300),
]
_SSD512 = [
    (64, 35.84, 76.8, [2], 8),
    (32, 76.8, 153.6, [2, 3], 16),
    (16, 153.6, 230.4, [2, 3], 32),
    (8, 230.4, 307.2, [2, 3], 64),
    (4, 307.2, 384, [2, 3], 128),
    (2, 384, 460.8, [2], 256),
    (1, 460.8, 537.6, [2], 512),
]
_MOBILENET_SSD = [
    (19, 60, (), [2], None),
    (10, 105, 150, [2, 3], None),
    (5, 150, 195, [2, 3], None),
    (3, 195, 240, [2, 3], None),
    (2, 240, 285, [2, 3], None),
    (1, 285, 300, [2, 3], None),
]
_SSD300_TORCHVISION = partial(
    default_boxes,
    [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
    feature_sizes=[38, 19, 10, 5, 3, 1],
    scales=[0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05],
    steps=[8, 16, 32, 64, 100, 300],
)
_SSDLITE320 = partial(
    default_boxes, [[2, 3]] * 6, feature_sizes=[20, 10, 5, 3, 2, 1], min_ratio=0.2, max_ratio=0.95
)
_OCTAVES = [32, 64, 128, 256, 512]
_THIRDS = [[int(size * 2 ** (third / 3)) for third in range(3)] for size in _OCTAVES]
_STRIDES = [8, 16, 32, 64, 128]
_YOLOV5 = partial(anchors.anchor_by_anchor, [8, 16, 32], anchors.YOLOV5_ANCHORS)
_RETINANET_MMDET = partial(
    anchors.strided_anchors,
    strides=_STRIDES,
    scales=[4 * 2 ** (third / 3) for third in range(3)],
    aspect_ratios=(0.5, 1, 2),
)
_RETINAFACE = [(8, {16: 1, 32: 1}), (16, {64: 1, 128: 1}), (32, {256: 1, 512: 1})]
_FACEBOXES = [(32, {32: 4, 64: 2, 128: 1}), (64, {256: 1}), (128, {512: 1})]

PRESETS: dict[PresetName, _Preset] = {
    "ssd300": _Preset(300, True, partial(_caffe, _SSD300)),
    "ssd512": _Preset(512, True, partial(_caffe, _SSD512)),
    "mobilenet-ssd": _Preset(300, True, partial(_caffe, _MOBILENET_SSD)),
    "ssd300-torchvision": _Preset(300, True, _SSD300_TORCHVISION),
    "ssdlite320": _Preset(320, True, _SSDLITE320),
    "retinanet": _Preset(800, False, partial(_pyramid, _THIRDS, _STRIDES)),
    "faster-rcnn": _Preset(800, False, partial(_pyramid, _OCTAVES, [4, 8, 16, 32, 64])),
    "retinaface": _Preset(640, False, partial(face_squares, _RETINAFACE)),
    "faceboxes": _Preset(1024, False, partial(face_squares, _FACEBOXES)),
    "fcos": _Preset(800, False, partial(_pyramid, _STRIDES, _STRIDES, [1])),
    "yolov5": _Preset(640, False, _YOLOV5),
    "efficientdet": _Preset(512, False, anchors.efficientdet),
    "tf-ssd": _Preset(300, False, anchors.tensorflow_ssd),
    "retinanet-mmdet": _Preset(800, False, _RETINANET_MMDET),
    "ssd300-mmdet": _Preset(300, True, anchors.mmdet_ssd300),
    "atss": _Preset(800, False, partial(point_grid, strides=_STRIDES, offset=0, scale=8)),
}


def preset_names() -> list[PresetName]:
    """The names that `preset` takes.

    >>> preset_names()[:2]
    ['ssd300', 'ssd512']
    """
    return list(PRESETS)


@uncompiled
def preset(
    name: PresetName, image_size: Size | None = None, *, variances: Numbers | None = None
) -> PriorSet:
    """A well-known model's priors.

    Args:
        name: One of `preset_names()`.
        image_size: (height, width) or one number. Most SSD models take only their own.
        variances: One or four values, for a model that was trained with others than the usual.

    Returns:
        The float32 priors, in the model's own order, units and variances.

    >>> len(preset("ssd300")), len(preset("retinanet", (800, 1216)))
    (8732, 182403)
    """
    side, fixed, build = PRESETS[checks.choice("preset", name, PRESETS)]
    size = checks.size("image_size", side if image_size is None else image_size)
    if fixed and size != (side, side):
        raise ValueError(
            f"preset {name!r} has a fixed image_size of {side}; got {image_size!r}. For another "
            "size use read_prototxt on a Caffe model's file, or default_boxes for torchvision's"
        )
    priors = build(image_size=size)
    if variances is not None:  # Nobody else has the set yet.
        object.__setattr__(priors, "variances", checks.four_variances(variances))
    return priors
