"""Prior boxes of one feature map."""

from .._core.grids import centre, edge
from .._core.records import Array, Axis
from ._launch import blocks_for, launch, upload
from ._runtime import cuda

# Rows that a thread writes for one division of its index, and one x coordinate.
_ROWS = 32


def prior_box(x: Axis, y: Axis, half_sides: Array, variances: Array, out: Array) -> None:
    """Fill flat `out` with all boxes, then as many variances if there are any.

    `half_sides` is flat too: -w/2, -h/2, w/2, h/2 for each prior of a cell.
    """
    threads = x.cells * half_sides.size * blocks_for(y.cells, _ROWS)
    launch(_prior_box, blocks_for(threads), x, y, upload(half_sides), upload(variances), out)


@cuda.jit
def _prior_box(x: Axis, y: Axis, half_sides: Array, variances: Array, out: Array) -> None:
    cell = half_sides.size
    line = x.cells * cell
    bands = (y.cells + _ROWS - 1) // _ROWS
    # A thread per coordinate of a row, so that a warp's stores are adjacent.
    for task in range(cuda.grid(1), bands * line, cuda.gridsize(1)):
        band = task // line
        place = task - band * line
        column = place // cell
        half_side = half_sides[place - column * cell]
        x_value = edge(x, centre(x, column), half_side)
        for row in range(band * _ROWS, min((band + 1) * _ROWS, y.cells)):
            out[row * line + place] = edge(y, centre(y, row), half_side) if place & 1 else x_value
            if variances.size:
                out[(y.cells + row) * line + place] = variances[place & 3]
