"""The originals' loops as they stand: the readable statement of the operators, and a baseline.

They run on the CPU or on CUDA, as `out` says. The tuned kernels equal them bit for bit.
"""

from typing import Any, TypeVar, cast

import numpy as np

from ._core.priors import PriorBoxParams
from ._core.types import FLOAT32, FLOAT64, DType
from ._inputs.arrays import box_view, precision
from ._inputs.devices import backend_for
from ._util import checks
from ._util.kinds import AnyArray, ArrayLike, Size
from ._util.torch_compat import uncompiled
from .priors import dialects
from .priors.layer import PriorBox

__all__ = ["box_iou", "prior_box"]

_Out = TypeVar("_Out", bound=AnyArray)
_ORIGINALS = ("bigdl", "mindspore", "bolt")


@uncompiled
def prior_box(layer: PriorBox, feature_size: Size, out: _Out) -> _Out:
    """`layer.generate` by the loop nest of BigDL, MindSpore or Bolt.

    Args:
        layer: Of dialect "bigdl", "mindspore" or "bolt".
        feature_size: (rows, columns) or one number.
        out: float32 or float64, of shape `layer.output_shape(feature_size)`. For BigDL its dtype
            chooses the float or the double nest.

    Returns:
        `out`.

    >>> layer = PriorBox(50, image_size=200, dialect="bigdl")
    >>> mirror.prior_box(layer, 1, np.empty((1, 2, 4), "float32"))[0, 0].tolist()
    [0.375, 0.375, 0.625, 0.625]
    """
    if not isinstance(layer, PriorBox) or layer.dialect not in _ORIGINALS:
        raise ValueError(
            f"layer must be a PriorBox of dialect 'bigdl', 'mindspore' or 'bolt'; got {layer!r}"
        )
    feature = checks.size("feature_size", feature_size)
    with backend_for([("out", out)]) as backend:
        dtype = backend.buffer("out", out).dtype
        if dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"out must have dtype float32 or float64; got {dtype}")
        _, view = backend.output(out, layer.output_shape(feature), dtype)
        backend.kernels.mirror_prior_box(_nest(layer, feature, dtype), backend.flat(view))
    return out


@uncompiled
def box_iou(boxes1: ArrayLike, boxes2: ArrayLike, out: _Out) -> _Out:
    """`box_iou` by Paddle's loop, row by row. 0 / 0 is NaN.

    Args:
        boxes1: (N, 4).
        boxes2: (M, 4).
        out: (N, M), in the boxes' precision.

    Returns:
        `out`.

    >>> mirror.box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2]], np.empty((1, 1)))
    array([[0.5]])
    """
    with backend_for([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as backend:
        given = box_view(backend, "boxes1", boxes1), box_view(backend, "boxes2", boxes2)
        result, view = backend.output(out, (len(given[0]), len(given[1])), precision(*given), given)
        first, second = (backend.convert(boxes, view.dtype) for boxes in given)
        backend.kernels.mirror_box_iou(first, second, view)
    return cast(_Out, result)


def _nest(layer: PriorBox, feature: tuple[int, int], dtype: DType) -> PriorBoxParams:
    name, ratios = str(layer.dialect), dialects.expand_ratios(layer)[1:]
    x, y = dialects.axes(layer, feature, FLOAT32)
    settings: tuple[Any, ...] = (
        tuple(dialects.steps(layer, feature)),
        x.offset,
        (y.divisor, x.divisor),
    )
    if name == "bigdl":
        name += "_float" if dtype == FLOAT32 else "_double"
    elif name == "bolt":
        ratios, settings = list(layer.aspect_ratios), (layer.flip, *settings)
    lists = [np.array(values, FLOAT32) for values in (layer.min_sizes, layer.max_sizes, ratios)]
    return PriorBoxParams(
        name,
        (lists[0], lists[1], lists[2]),
        settings,
        (*feature, layer.priors_per_cell, 4),
        np.array(layer.variances, FLOAT32),
        layer.clip and dialects.DIALECTS[layer.dialect].clips,
    )
