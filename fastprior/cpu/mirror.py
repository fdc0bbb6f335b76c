"""The originals' prior loop nests and Paddle's IoU loop, untuned: one row per task."""

from numba import prange

from .._core.arithmetic import ONE, ZERO, greater, lesser
from .._core.geometry import NO_OFFSET, area, box_at, iou, put_four
from .._core.nests import bigdl_double_cell, bigdl_float_cell, bolt_cell, mindspore_cell
from .._core.records import BIGDL_DOUBLE, BIGDL_FLOAT, BOLT, MINDSPORE, Array, Axis, Nest
from .runtime.helpers import signed
from .runtime.launch import PlainKernel


def mirror_prior_box(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    boxes, variances = out[: out.size // 2], out[out.size // 2 :]
    _NESTS[nest.original](x, y, nest, boxes, work=out.size)
    if nest.clip:
        _clip(boxes, work=out.size)
    _repeat(nest.variances, variances, work=out.size)


def mirror_box_iou(boxes1: Array, boxes2: Array, out: Array) -> None:
    _box_iou(boxes1, boxes2, out, work=2 * out.size)


@PlainKernel
def _bigdl_float(tasks: int, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for row in prange(y.cells):
        for column in range(x.cells):
            bigdl_float_cell(x, y, nest, signed(row), column, out)


@PlainKernel
def _bigdl_double(tasks: int, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for row in prange(y.cells):
        for column in range(x.cells):
            bigdl_double_cell(x, y, nest, signed(row), column, out)


@PlainKernel
def _mindspore(tasks: int, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for row in prange(y.cells):
        for column in range(x.cells):
            mindspore_cell(x, y, nest, signed(row), column, out)


@PlainKernel
def _bolt(tasks: int, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for row in prange(y.cells):
        for column in range(x.cells):
            bolt_cell(x, y, nest, signed(row), column, out)


_NESTS = {
    BIGDL_FLOAT: _bigdl_float,
    BIGDL_DOUBLE: _bigdl_double,
    MINDSPORE: _mindspore,
    BOLT: _bolt,
}


@PlainKernel
def _clip(tasks: int, boxes: Array) -> None:
    for i in prange(boxes.size):
        boxes[i] = lesser(ONE, greater(ZERO, boxes[i]))


@PlainKernel
def _repeat(tasks: int, variances: Array, out: Array) -> None:
    for prior in prange(out.size // 4):
        put_four(out, signed(prior), (variances[0], variances[1], variances[2], variances[3]))


@PlainKernel
def _box_iou(tasks: int, boxes1: Array, boxes2: Array, out: Array) -> None:
    for row in prange(len(boxes1)):
        a = box_at(boxes1, row)
        for column in range(len(boxes2)):
            b = box_at(boxes2, column)
            out[row, column] = iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET))
