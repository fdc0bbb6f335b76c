"""The originals' prior loop nests, a thread per cell, and Paddle's IoU loop, a thread per row."""

from .._core.arithmetic import ONE, ZERO, greater, lesser
from .._core.geometry import NO_OFFSET, area, box_at, iou
from .._core.nests import bigdl_double_cell, bigdl_float_cell, bolt_cell, mindspore_cell
from .._core.records import BIGDL_DOUBLE, BIGDL_FLOAT, BOLT, MINDSPORE, Array, Axis, Nest
from .runtime.blocks import each_in_grid, split
from .runtime.language import kernel
from .runtime.launcher import Launcher, blocks_for


def mirror_prior_box(launcher: Launcher, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    nest = Nest._make([*map(launcher.upload, nest[:4]), *nest[4:]])
    launcher.launch(_NESTS[nest.original], blocks_for(x.cells * y.cells), x, y, nest, out)
    if nest.clip:
        launcher.launch(_clip, blocks_for(out.size // 2), out)
    launcher.launch(_repeat, blocks_for(out.size // 2), nest.variances, out)


def mirror_box_iou(launcher: Launcher, boxes1: Array, boxes2: Array, out: Array) -> None:
    launcher.launch(_box_iou, blocks_for(len(boxes1)), boxes1, boxes2, out)


@kernel()
def _bigdl_float(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for cell in each_in_grid(x.cells * y.cells):
        row, column = split(cell, x.cells)
        bigdl_float_cell(x, y, nest, row, column, out)


@kernel()
def _bigdl_double(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for cell in each_in_grid(x.cells * y.cells):
        row, column = split(cell, x.cells)
        bigdl_double_cell(x, y, nest, row, column, out)


@kernel()
def _mindspore(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for cell in each_in_grid(x.cells * y.cells):
        row, column = split(cell, x.cells)
        mindspore_cell(x, y, nest, row, column, out)


@kernel()
def _bolt(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for cell in each_in_grid(x.cells * y.cells):
        row, column = split(cell, x.cells)
        bolt_cell(x, y, nest, row, column, out)


_NESTS = {
    BIGDL_FLOAT: _bigdl_float,
    BIGDL_DOUBLE: _bigdl_double,
    MINDSPORE: _mindspore,
    BOLT: _bolt,
}


@kernel()
def _clip(out: Array) -> None:
    for i in each_in_grid(out.size // 2):
        out[i] = lesser(ONE, greater(ZERO, out[i]))


@kernel()
def _repeat(variances: Array, out: Array) -> None:
    for i in each_in_grid(out.size // 2):
        out[out.size // 2 + i] = variances[i & 3]


@kernel()
def _box_iou(boxes1: Array, boxes2: Array, out: Array) -> None:
    for row in each_in_grid(len(boxes1)):
        for column in range(len(boxes2)):
            a, b = box_at(boxes1, row), box_at(boxes2, column)
            out[row, column] = iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET))
