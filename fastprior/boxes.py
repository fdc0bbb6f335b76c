"""IoU, areas, formats and offsets. Boxes are (N, 4) arrays of x1, y1, x2, y2."""

from typing import Any

import numpy as np

from ._core.arithmetic import ONE
from ._core.geometry import NO_OFFSET
from ._core.records import CXCYWH, XYWH, XYXY, Array, Real
from ._inputs import checks
from ._inputs.arrays import INT64, Place, box_view, is_on_host, locate, precision
from ._inputs.counts import host_offsets

_FORMATS = {"xyxy": XYXY, "xywh": XYWH, "cxcywh": CXCYWH}


def box_iou(
    boxes1: Any,
    boxes2: Any,
    *,
    pixel_offset: bool = False,
    zero_division: float = 0.0,
    out: Any = None,
) -> Any:
    """The (N, M) matrix of inter / ((area1 + area2) - inter), in the inputs' precision.

    `pixel_offset` adds 1 to every side. There is no epsilon: 0 / 0 gives `zero_division`.
    """
    offset, fallback = _offset(pixel_offset), checks.number("zero_division", zero_division)
    with locate([("boxes1", boxes1), ("boxes2", boxes2), ("out", out)]) as place:
        first, second, result, view = _matrix_arguments(place, boxes1, boxes2, out)
        place.kernels.box_iou(first, second, offset, view.dtype.type(fallback), view)
    return result


def box_area(boxes: Any, *, pixel_offset: bool = False, out: Any = None) -> Any:
    """The (N,) areas; 0 for an inverted box. `pixel_offset` adds 1 to every side."""
    offset = _offset(pixel_offset)
    with locate([("boxes", boxes), ("out", out)]) as place:
        given = box_view(place, "boxes", boxes)
        result, view = place.output(out, (len(given),), precision(given), [given])
        place.kernels.box_area(place.convert(given, view.dtype), offset, view)
    return result


def box_convert(boxes: Any, in_fmt: str, out_fmt: str, *, out: Any = None) -> Any:
    """(N, 4) boxes in another of the formats "xyxy", "xywh" and "cxcywh"."""
    source = _FORMATS[checks.choice("in_fmt", in_fmt, _FORMATS)]
    target = _FORMATS[checks.choice("out_fmt", out_fmt, _FORMATS)]
    with locate([("boxes", boxes), ("out", out)]) as place:
        given = box_view(place, "boxes", boxes)
        result, view = place.output(out, (len(given), 4), precision(given), [given])
        converted = place.convert(given, view.dtype)
        place.kernels.box_convert(converted, source, target, place.flat(view))
    return result


def offsets_from_counts(counts: Any, *, out: Any = None) -> Any:
    """Where each image starts, then the total, as int64: [2, 0, 3] gives [0, 2, 2, 5].

    Counts on a GPU are read back once, to refuse a negative one before anything is written.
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


def _matrix_arguments(
    place: Place, boxes1: Any, boxes2: Any, out: Any
) -> tuple[Array, Array, Any, Array]:
    given = box_view(place, "boxes1", boxes1), box_view(place, "boxes2", boxes2)
    dtype = precision(*given)
    result, view = place.output(out, (len(given[0]), len(given[1])), dtype, given)
    return place.convert(given[0], dtype), place.convert(given[1], dtype), result, view
