"""IoU, areas, formats and offsets. Boxes are (N, 4) arrays of x1, y1, x2, y2."""

from typing import Any, overload

import numpy as np

from ._core.arithmetic import ONE
from ._core.geometry import NO_OFFSET
from ._core.records import CXCYWH, INT64, XYWH, XYXY, Array, Real
from ._inputs import checks
from ._inputs.arrays import Place, box_view, precision
from ._inputs.counts import host_offsets
from ._inputs.dynamo import uncompiled
from ._inputs.kinds import AnyArray, ArrayLike, BoxFormat, HostData, Kind, NumPyArray
from ._inputs.places import is_on_host, locate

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
    with locate([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as place:
        first, second, result, view = matrix_arguments(place, boxes1, boxes2, out)
        place.kernels.box_iou(first, second, offset, view.dtype.type(fallback), view)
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
    with locate([("boxes", boxes), ("out", out)]) as place:
        given = box_view(place, "boxes", boxes)
        result, view = place.output(out, (len(given),), precision(given), [given])
        place.kernels.box_area(place.convert(given, view.dtype), offset, view)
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
    with locate([("boxes", boxes), ("out", out)]) as place:
        given = box_view(place, "boxes", boxes)
        result, view = place.output(out, (len(given), 4), precision(given), [given])
        converted = place.convert(given, view.dtype)
        place.kernels.box_convert(converted, source, target, place.flat(view))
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
    with locate([("counts", None if moves else counts), ("out", out)]) as place:
        given = place.upload(checked) if moves else place.view("counts", counts)
        result, view = place.output(out, (len(checked) + 1,), INT64, [given])
        place.kernels.offsets_from_counts(place.convert(given, INT64), view)
    return result


def _offset(pixel_offset: bool) -> Real:
    return ONE if checks.flag("pixel_offset", pixel_offset) else NO_OFFSET


def matrix_arguments(
    place: Place, boxes1: Any, boxes2: Any, out: Any
) -> tuple[Array, Array, AnyArray, Array]:
    given = box_view(place, "boxes1", boxes1), box_view(place, "boxes2", boxes2)
    dtype = precision(*given)
    result, view = place.output(out, (len(given[0]), len(given[1])), dtype, given)
    return place.convert(given[0], dtype), place.convert(given[1], dtype), result, view
