"""The originals' loops as they stand: the readable statement of the operators, and a baseline.

They run on the CPU or on CUDA, as `out` says. The tuned kernels equal them bit for bit.
"""

from typing import TypeVar, cast

import numpy as np

from ._core.records import BIGDL_DOUBLE, BIGDL_FLOAT, BOLT, FLOAT32, FLOAT64, MINDSPORE, Nest
from ._inputs import checks
from ._inputs.arrays import DType
from ._inputs.dynamo import uncompiled
from ._inputs.kinds import AnyArray, ArrayLike
from ._inputs.places import locate
from .boxes import matrix_arguments
from .priors import dialects
from .priors.layer import PriorBox

__all__ = ["box_iou", "prior_box"]

_Out = TypeVar("_Out", bound=AnyArray)
_ORIGINALS = {"bigdl": BIGDL_FLOAT, "mindspore": MINDSPORE, "bolt": BOLT}


@uncompiled
def prior_box(layer: PriorBox, feature_size: checks.Size, out: _Out) -> _Out:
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
    with locate([("out", out)]) as place:
        dtype = place.buffer("out", out).dtype
        if dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"out must have dtype float32 or float64; got {dtype}")
        _, view = place.output(out, layer.output_shape(feature), dtype)
        x, y = dialects.axes(layer, feature, dtype)
        # In pixels for MindSpore too, whose nest divides by them itself.
        step_y, step_x = dialects.steps(layer, feature)
        axes = x._replace(step=step_x), y._replace(step=step_y)
        place.kernels.mirror_prior_box(*axes, _nest(layer, dtype), place.flat(view))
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
    with locate([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as place:
        first, second, result, view = matrix_arguments(place, boxes1, boxes2, out)
        place.kernels.mirror_box_iou(first, second, view)
    return cast(_Out, result)


def _nest(layer: PriorBox, dtype: DType) -> Nest:
    original = _ORIGINALS[layer.dialect]
    ratios = layer.aspect_ratios if original == BOLT else dialects.expand_ratios(layer)[1:]
    return Nest(
        min_sizes=np.array(layer.min_sizes, FLOAT32),
        max_sizes=np.array(layer.max_sizes, FLOAT32),
        ratios=np.array(ratios, FLOAT32),
        variances=np.array(layer.variances, FLOAT32),
        original=BIGDL_DOUBLE if original == BIGDL_FLOAT and dtype == FLOAT64 else original,
        flip=layer.flip,
        per_cell=layer.priors_per_cell,
        clip=layer.clip and dialects.DIALECTS[layer.dialect].clips,
    )
