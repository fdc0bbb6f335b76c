"""Prior boxes of one feature map."""

from .._core.arithmetic import ZERO
from .._core.boxes import four_at
from .._core.priors import Axis, centre, edge
from .._core.types import Array, NumPyArray
from .runtime.blocks import each_in_grid, split, write_four
from .runtime.language import kernel, steps
from .runtime.launcher import Launcher, blocks_for

# Rows that a thread writes for one division of its index, and one pair of x coordinates.
_ROWS = 4


def prior_box(
    launcher: Launcher, x: Axis, y: Axis, half_sides: NumPyArray, variances: NumPyArray, out: Array
) -> None:
    """Fill flat `out` with all boxes, then as many variances if there are any.

    `half_sides` is flat too: -w/2, -h/2, w/2, h/2 for each prior of a cell.
    """
    tasks = x.cells * half_sides.size // 4 * blocks_for(y.cells, _ROWS)
    tables = launcher.resident(half_sides), launcher.resident(variances)
    launcher.launch(_prior_box, blocks_for(tasks), x, y, *tables, tasks, out)


@kernel()
def _prior_box(
    x: Axis, y: Axis, half_sides: Array, variances: Array, tasks: int, out: Array
) -> None:
    per_cell = len(half_sides) >> 2
    line = x.cells * per_cell
    repeated = four_at(variances, 0) if len(variances) else (ZERO, ZERO, ZERO, ZERO)
    # A thread for each prior of a row, so that a warp's stores are adjacent.
    for task in each_in_grid(tasks):
        band, position = split(task, line)
        column, shape = split(position, per_cell)
        left, top, right, bottom = four_at(half_sides, shape)
        x1, x2 = edge(x, centre(x, column), left), edge(x, centre(x, column), right)
        for row in steps(band * _ROWS, min((band + 1) * _ROWS, y.cells), 1):
            y1, y2 = edge(y, centre(y, row), top), edge(y, centre(y, row), bottom)
            write_four(out, row * line + position, (x1, y1, x2, y2))
            if len(variances):
                write_four(out, (y.cells + row) * line + position, repeated)
