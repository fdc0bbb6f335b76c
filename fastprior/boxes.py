"""IoU, areas, formats and offsets. Boxes are (N, 4) arrays of x1, y1, x2, y2."""

from typing import Any, overload

import numpy as np

from ._backends.base import Backend
from ._backends.choose import backend_for, is_on_host
from ._core.boxes.geometry import NO_OFFSET
from ._core.math.arithmetic import ONE
from ._core.types import CXCYWH, INT64, XYWH, XYXY, Array, NumPyArray, Real
from ._inputs.arrays import box_view, precision
from ._inputs.counts import host_offsets
from ._util import checks
from ._util.dynamo import uncompiled
from ._util.kinds import AnyArray, ArrayLike, BoxFormat, HostData, Kind

_FORMATS: dict[BoxFormat, int] = {"xyxy": XYXY, "xywh": XYWH, "cxcywh": CXCYWH}


@overload
def box_iou(
    boxes1: HostData,
    boxes2: HostData,
    *,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: NumPyArray | None = None,
) -> NumPyArray: ...
@overload
def box_iou(
    boxes1: Kind,
    boxes2: ArrayLike,
    *,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: Kind | None = None,
) -> Kind: ...
@overload
def box_iou(
    boxes1: HostData,
    boxes2: Kind,
    *,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: Kind | None = None,
) -> Kind: ...
@uncompiled
def box_iou(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    *,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: AnyArray | None = None,
) -> AnyArray:
    """The IoU of every pair: inter / ((area1 + area2) - inter), with no epsilon.

    Args:
        boxes1: (N, 4).
        boxes2: (M, 4).
        pixel_offset: Add 1 to every side.
        zero_division: What 0 / 0 gives.
        out: A buffer for the result.

    Returns:
        (N, M), in the boxes' precision.

    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [5, 5, 6, 6]])
    array([[0.5, 0. ]])
    """
    offset, fallback = _offset(pixel_offset), checks.number("zero_division", zero_division)
    with backend_for([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as backend:
        first, second, result, view = matrix_arguments(backend, boxes1, boxes2, out)
        backend.kernels.box_iou(first, second, offset, view.dtype.type(fallback), view)
    return result


@overload
def box_area(
    boxes: HostData, *, pixel_offset: bool = False, out: NumPyArray | None = None
) -> NumPyArray: ...
@overload
def box_area(boxes: Kind, *, pixel_offset: bool = False, out: Kind | None = None) -> Kind: ...
@uncompiled
def box_area(
    boxes: ArrayLike, *, pixel_offset: bool = False, out: AnyArray | None = None
) -> AnyArray:
    """Each box's area.

    Args:
        boxes: (N, 4).
        pixel_offset: Add 1 to every side.
        out: A buffer for the result.

    Returns:
        (N,), in the boxes' precision. An inverted box gives 0.

    >>> box_area([[0, 0, 4, 2], [9, 9, 0, 0]])
    array([8., 0.])
    """
    offset = _offset(pixel_offset)
    with backend_for([("boxes", boxes), ("out", out)]) as backend:
        given = box_view(backend, "boxes", boxes)
        result, view = backend.output(out, (len(given),), precision(given), [given])
        backend.kernels.box_area(backend.convert(given, view.dtype), offset, view)
    return result


@overload
def box_convert(
    boxes: HostData, in_fmt: BoxFormat, out_fmt: BoxFormat, *, out: NumPyArray | None = None
) -> NumPyArray: ...
@overload
def box_convert(
    boxes: Kind, in_fmt: BoxFormat, out_fmt: BoxFormat, *, out: Kind | None = None
) -> Kind: ...
@uncompiled
def box_convert(
    boxes: ArrayLike, in_fmt: BoxFormat, out_fmt: BoxFormat, *, out: AnyArray | None = None
) -> AnyArray:
    """The same boxes in another format.

    Args:
        boxes: (N, 4).
        in_fmt: Their format: two corners, a corner and the sides, or the centre and the sides.
        out_fmt: The result's format.
        out: A buffer for the result.

    Returns:
        (N, 4), in the boxes' precision.

    >>> box_convert([[2, 2, 6, 4]], "xyxy", "cxcywh")
    array([[4., 3., 4., 2.]])
    """
    source = _FORMATS[checks.choice("in_fmt", in_fmt, _FORMATS)]
    target = _FORMATS[checks.choice("out_fmt", out_fmt, _FORMATS)]
    with backend_for([("boxes", boxes), ("out", out)]) as backend:
        given = box_view(backend, "boxes", boxes)
        result, view = backend.output(out, (len(given), 4), precision(given), [given])
        converted = backend.convert(given, view.dtype)
        backend.kernels.box_convert(converted, source, target, backend.flat(view))
    return result


@overload
def offsets_from_counts(counts: HostData, *, out: NumPyArray | None = None) -> NumPyArray: ...
@overload
def offsets_from_counts(counts: Kind, *, out: None = None) -> Kind: ...
@overload
def offsets_from_counts(counts: ArrayLike, *, out: Kind) -> Kind: ...
@uncompiled
def offsets_from_counts(counts: ArrayLike, *, out: AnyArray | None = None) -> AnyArray:
    """Where each image starts in a concatenated array, then the total.

    Args:
        counts: (B,) rows per image. On a GPU they are read back once, to refuse a negative one.
        out: A buffer for the result. It may be on a GPU while `counts` are on the host.

    Returns:
        (B + 1,) int64.

    >>> offsets_from_counts([2, 0, 3])
    array([0, 2, 2, 5])
    """
    checked = np.diff(host_offsets(counts))
    moves = is_on_host("counts", counts) and not is_on_host("out", out)
    with backend_for([("counts", None if moves else counts), ("out", out)]) as backend:
        given = backend.upload(checked) if moves else backend.view("counts", counts)
        result, view = backend.output(out, (len(checked) + 1,), INT64, [given])
        backend.kernels.offsets_from_counts(backend.convert(given, INT64), view)
    return result


def _offset(pixel_offset: bool) -> Real:
    return ONE if checks.flag("pixel_offset", pixel_offset) else NO_OFFSET


def matrix_arguments(
    backend: Backend, boxes1: Any, boxes2: Any, out: Any
) -> tuple[Array, Array, AnyArray, Array]:
    given = box_view(backend, "boxes1", boxes1), box_view(backend, "boxes2", boxes2)
    dtype = precision(*given)
    result, view = backend.output(out, (len(given[0]), len(given[1])), dtype, given)
    return backend.convert(given[0], dtype), backend.convert(given[1], dtype), result, view
