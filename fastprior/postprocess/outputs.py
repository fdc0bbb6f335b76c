"""A runtime's outputs as they come, as a list of arrays of real numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._backends.base import Backend
from .._core.types import FLOAT32, Array, NumPyArray
from .._util import checks
from .._util.kinds import Kind
from .family import Family

HostOutputs: TypeAlias = NumPyArray | Sequence[NumPyArray] | Mapping[Any, NumPyArray]
KindOutputs: TypeAlias = Kind | Sequence[Kind] | Mapping[Any, Kind]
Scale: TypeAlias = tuple[float, int]  # and zero point
Quantization: TypeAlias = Scale | Sequence[Scale] | Mapping[Any, Scale]

TRANSFORMERS_OUTPUTS = "logits", "pred_boxes"
_NESTED = (list, tuple, dict)


def named_arrays(outputs: Any, family: Family) -> list[tuple[Any, Any]]:
    """Each array, after its key or its position.

    Lists and dicts among them are passed over: PyTorch's YOLO models add their raw maps so.
    So is all else beside the two outputs of transformers' detectors.
    """
    if isinstance(outputs, (list, tuple)):
        if (names := family.output_names) and len(names) == len(outputs):
            return named_arrays(dict(zip(names, outputs, strict=True)), family)
        pairs: Any = enumerate(outputs)
    elif type(outputs) is np.ndarray or not isinstance(outputs, Mapping):
        pairs = [(0, outputs)]
    elif len(family.outputs) == 2 and all(key in outputs for key in TRANSFORMERS_OUTPUTS):
        pairs = [(key, outputs[key]) for key in TRANSFORMERS_OUTPUTS]
    else:
        pairs = outputs.items()
    arrays = [pair for pair in pairs if not isinstance(pair[1], _NESTED)]
    if not arrays:
        raise TypeError("outputs must be an array, or a sequence or dict of arrays; got none")
    return arrays


def dequantized(backend: Backend, key: Any, view: Array, quantization: Any) -> Array:
    """(q - zero point) * scale, for an output of integers."""
    if not backend.is_host:
        raise TypeError(
            f"outputs[{key!r}] has dtype {view.dtype}: on a GPU, turn quantised outputs into "
            "floats first, as (output - zero point) * scale"
        )
    pair = quantization
    if isinstance(quantization, Mapping):
        pair = quantization.get(key)
    elif checks.is_list(quantization) and all(map(checks.is_list, quantization)):
        pair = dict(enumerate(quantization)).get(key)
    if pair is None or len(pair := checks.floats("quantization", pair)) != 2:
        raise TypeError(
            f"outputs[{key!r}] has dtype {view.dtype}. A quantised output needs its scale and zero "
            "point: pass quantization=(scale, zero_point), or a pair for each output under its "
            "position or key"
        )
    (scale,) = checks.positive("the scale in quantization", pair[0])
    values: NumPyArray = np.subtract(
        backend.download(view), checks.finite("the zero point", pair[1]), dtype=FLOAT32
    )
    values *= np.float32(scale)
    return values
