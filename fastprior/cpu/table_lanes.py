"""LANES elements of a Table at a time, where its type and steps allow."""

from .._core.records import LANES, Real
from .._core.tables import FLOAT16, FLOAT32, Table, row_offset
from .runtime.compile import helper
from .runtime.loads import gather_floats, load_floats, load_halves


@helper
def first_lanes(count: int) -> int:
    return (1 << min(count, LANES)) - 1


@helper
def is_packed(table: Table, step: int) -> bool:
    return (table.kind == FLOAT32 and step == 4) or (table.kind == FLOAT16 and step == 2)


@helper
def lanes_at(table: Table, offset: int) -> Real:
    if table.kind == FLOAT32:
        return load_floats(table.address, offset)
    return load_halves(table.address, offset)


@helper
def has_row_lanes(table: Table) -> bool:
    return table.kind == FLOAT32 or is_packed(table, table.row_step)


@helper
def row_lanes(table: Table, image: int, row: int, column: int) -> Real:
    """One column of LANES rows."""
    offset = row_offset(table, image, row) + column * table.column_step
    if is_packed(table, table.row_step):
        return lanes_at(table, offset)
    return gather_floats(table.address, offset, table.row_step)
