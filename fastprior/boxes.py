"""Overlaps, areas, formats and offsets. Upright boxes are rows of x1, y1, x2, y2."""

import math
from typing import overload

import numpy as np

from ._core.arithmetic import ONE
from ._core.boxes import NO_OFFSET, put_area, put_converted
from ._core.overlaps import SHAPE_FIELDS, MatrixArgs, put_aligned_overlap
from ._core.rotated import put_rotated
from ._core.types import (
    CXCYWH,
    CXCYWHR,
    INT64,
    XYWH,
    XYXY,
    XYXYXYXY,
    Array,
    NumPyArray,
    Real,
    Shape,
)
from ._inputs.arrays import (
    NEEDS_ANGLE,
    any_boxes,
    box_view,
    convention_of,
    host_offsets,
    metric_of,
    precision,
    shapes_of,
)
from ._inputs.devices import backend_for, is_on_host
from ._util import checks
from ._util.kinds import Angle, AnyArray, AnyBoxFormat, ArrayLike, HostData, Kind, MetricName
from ._util.torch_compat import uncompiled

# Each format's code and columns.
_FORMATS: dict[AnyBoxFormat, tuple[int, int]] = {
    "xyxy": (XYXY, 4),
    "xywh": (XYWH, 4),
    "cxcywh": (CXCYWH, 4),
    "cxcywhr": (CXCYWHR, 5),
    "xyxyxyxy": (XYXYXYXY, 8),
}


@overload
def box_iou(
    boxes1: HostData,
    boxes2: HostData,
    *,
    metric: MetricName = "iou",
    aligned: bool = False,
    angle: Angle | None = None,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: NumPyArray | None = None,
) -> NumPyArray: ...
@overload
def box_iou(
    boxes1: Kind,
    boxes2: ArrayLike,
    *,
    metric: MetricName = "iou",
    aligned: bool = False,
    angle: Angle | None = None,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: Kind | None = None,
) -> Kind: ...
@overload
def box_iou(
    boxes1: HostData,
    boxes2: Kind,
    *,
    metric: MetricName = "iou",
    aligned: bool = False,
    angle: Angle | None = None,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: Kind | None = None,
) -> Kind: ...
@uncompiled
def box_iou(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    *,
    metric: MetricName = "iou",
    aligned: bool = False,
    angle: Angle | None = None,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: AnyArray | None = None,
) -> AnyArray:
    """The overlap of every pair. The IoU is inter / ((area1 + area2) - inter), with no epsilon.

    Args:
        boxes1: (..., N, 4) corners, or with `angle` (..., N, 5): cx, cy, w, h and the angle.
        boxes2: (..., M, 4) or (..., M, 5). It has the leading axes of `boxes1`, or one has none.
        metric: "iou"; "iof", over the first box's area; "ios", over the smaller's. For upright
            boxes also "giou", "diou" and "ciou", and for rotated ones "probiou".
        aligned: Pair the boxes row by row.
        angle: The unit of rotated boxes' angles, and their direction on the screen.
        pixel_offset: Add 1 to every side.
        zero_division: What 0 / 0 gives.
        out: A buffer for the result.

    Returns:
        (..., N, M), or if `aligned` (..., N), in the boxes' precision.

    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [5, 5, 6, 6]])
    array([[0.5, 0. ]])
    >>> box_iou([[0, 0, 4, 2, 0]], [[0, 0, 4, 2, 90]], metric="ios", angle="degrees-cw")
    array([[0.5]])
    """
    offset, fallback = _offset(pixel_offset), checks.number("zero_division", zero_division)
    aligned = checks.flag("aligned", aligned)
    with backend_for([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as backend:
        first = any_boxes(backend, "boxes1", boxes1, angle, batched=True)
        second = any_boxes(backend, "boxes2", boxes2, angle, batched=True)
        dtype, kernels = precision(first, second), backend.kernels
        if (metric, aligned, angle, first.ndim, second.ndim) == ("iou", False, None, 2, 2):
            result, view = backend.output(out, (len(first), len(second)), dtype, (first, second))
            given = backend.convert(first, dtype), backend.convert(second, dtype)
            kernels.box_iou(*given, offset, dtype.type(fallback), view)
            return result
        measure = metric_of(metric, angle, dtype, 0.0, offset, fallback)
        batch, sides = _batch_shape(first, second, aligned), (first.shape[-2], second.shape[-2])
        result, view = backend.output(out, batch + sides[: 2 - aligned], dtype, (first, second))
        if view.size:
            tables = shapes_of(backend, measure, first), shapes_of(backend, measure, second)
            steps = [own.shape[-2] * (math.prod(own.shape[:-2]) > 1) for own in (first, second)]
            job = MatrixArgs(measure, *tables, math.prod(batch), *sides, *steps)
            flat = backend.flat(view)
            if aligned:
                kernels.for_rows(put_aligned_overlap, view.size, job, flat, work=SHAPE_FIELDS)
            else:
                kernels.overlap_matrix(job, flat)
    return result


def _batch_shape(first: Array, second: Array, aligned: bool) -> Shape:
    """A side with a single set of boxes meets every set of the other."""
    a, b = tuple(first.shape[:-2]), tuple(second.shape[:-2])
    shapes = f"boxes1 has shape {tuple(first.shape)} and boxes2 {tuple(second.shape)}"
    if a != b and 1 not in (math.prod(a), math.prod(b)):
        raise ValueError(f"the leading axes must be equal, or absent on one side; {shapes}")
    if aligned and first.shape[-2] != second.shape[-2]:
        raise ValueError(f"aligned=True needs as many boxes on each side; {shapes}")
    return np.broadcast_shapes(a, b)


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
        rows = backend.convert(given, view.dtype)
        backend.kernels.for_rows(put_area, len(rows), rows, offset, view, work=4)
    return result


@overload
def box_convert(
    boxes: HostData,
    in_fmt: AnyBoxFormat,
    out_fmt: AnyBoxFormat,
    *,
    angle: Angle | None = None,
    out: NumPyArray | None = None,
) -> NumPyArray: ...
@overload
def box_convert(
    boxes: Kind,
    in_fmt: AnyBoxFormat,
    out_fmt: AnyBoxFormat,
    *,
    angle: Angle | None = None,
    out: Kind | None = None,
) -> Kind: ...
@uncompiled
def box_convert(
    boxes: ArrayLike,
    in_fmt: AnyBoxFormat,
    out_fmt: AnyBoxFormat,
    *,
    angle: Angle | None = None,
    out: AnyArray | None = None,
) -> AnyArray:
    """The same boxes in another format, or the smallest of that format around them.

    Args:
        boxes: (..., N, 4); with 5 columns for "cxcywhr", and 8 for "xyxyxyxy".
        in_fmt: Their format: two corners ("xyxy"), a corner and the sides ("xywh"), the centre
            and the sides ("cxcywh"), those and an angle ("cxcywhr"), or four corners ("xyxyxyxy").
        out_fmt: The result's format.
        angle: For "cxcywhr", the angle's unit and its direction on the screen.
        out: A buffer for the result.

    Returns:
        The boxes, in their precision.

    >>> box_convert([[2, 2, 6, 4]], "xyxy", "cxcywh")
    array([[4., 3., 4., 2.]])
    >>> box_convert([[4, 3, 4, 2, 90]], "cxcywhr", "xyxy", angle="degrees-cw")
    array([[3., 1., 5., 5.]])
    """
    source, columns = _FORMATS[checks.choice("in_fmt", in_fmt, _FORMATS)]
    target, width = _FORMATS[checks.choice("out_fmt", out_fmt, _FORMATS)]
    if (angle is None) == (CXCYWHR in (source, target)):
        raise ValueError(NEEDS_ANGLE if angle is None else "angle goes with the format 'cxcywhr'")
    convention = convention_of(angle)
    with backend_for([("boxes", boxes), ("out", out)]) as backend:
        given = box_view(backend, "boxes", boxes, columns, batched=True)
        result, view = backend.output(out, (*given.shape[:-1], width), precision(given), [given])
        count, kernels = view.size // width, backend.kernels
        rows = backend.reshape(backend.convert(given, view.dtype), count, columns)
        if columns == width == 4:
            kernels.for_rows(put_converted, count, rows, source, target, backend.flat(view), work=4)
        else:
            rotated = backend.reshape(view, count, width)
            kernels.for_rows(put_rotated, count, rows, source, target, convention, rotated, work=40)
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
