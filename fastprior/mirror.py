"""The originals' loops as they stand: the readable statement of the operators, and a baseline.

They run on the CPU or on CUDA, as `out` says. The default kernels equal them bit for bit.
"""

from typing import Any

import numpy as np

from ._core.records import Nest
from ._inputs import checks
from ._inputs.arrays import FLOAT32, FLOAT64, locate
from .boxes import _matrix_arguments
from .priors import dialects
from .priors.layer import PriorBox

__all__ = ["box_iou", "prior_box"]


def prior_box(layer: PriorBox, feature_size: checks.Size, out: Any) -> Any:
    """BigDL's float or double loop nest, by `out`'s dtype. The layer's dialect is "bigdl"."""
    if not isinstance(layer, PriorBox) or layer.dialect != "bigdl":
        raise ValueError(f"layer must be a PriorBox of dialect 'bigdl'; got {layer!r}")
    feature = checks.size("feature_size", feature_size)
    with locate([("out", out)]) as place:
        dtype = place.buffer("out", out).dtype
        if dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"out must have dtype float32 or float64; got {dtype}")
        _, view = place.output(out, layer.output_shape(feature), dtype)
        nest = Nest(
            np.array(layer.min_sizes, FLOAT32),
            np.array(layer.max_sizes, FLOAT32),
            np.array(dialects.expand_ratios(layer), FLOAT32),
            np.array(layer.variances, FLOAT32),
            layer.priors_per_cell,
            layer.clip,
        )
        x, y = dialects.axes(layer, feature, dtype)
        place.kernels.mirror_prior_box(x, y, nest, place.flat(view))
    return out


def box_iou(boxes1: Any, boxes2: Any, out: Any) -> Any:
    """Paddle's IoU, row by row, into the (N, M) `out`. 0 / 0 is NaN."""
    with locate([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as place:
        first, second, result, view = _matrix_arguments(place, boxes1, boxes2, out)
        place.kernels.mirror_box_iou(first, second, view)
    return result
