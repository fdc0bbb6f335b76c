"""Columns of pyarrow, polars and pandas as NumPy arrays, without Python work for each row."""

from typing import Any

import numpy as np

from .._core.types import NumPyArray
from .checks import require


def pyarrow(part: str = "") -> Any:
    """The package, or one of its modules. Without it the error names the extra."""
    package = require("pyarrow", "arrow")
    return require(f"pyarrow.{part}", "arrow") if part else package


def arrow_column(value: Any) -> Any:
    """An Arrow array with the values of an Arrow, polars or pandas column. None for all else.

    A pandas column of Python objects gives None too: it is a sequence like any other.
    """
    library = type(value).__module__.partition(".")[0]
    if library == "pyarrow" and hasattr(value, "null_count"):
        return plain(value)
    if library in ("pandas", "polars") and type(value).__name__ == "Series":
        is_objects = library == "pandas" and value.dtype == object
        return None if is_objects else plain(pyarrow().chunked_array(value))
    return None


def plain(column: Any) -> Any:
    """In one chunk, without an extension type, and with text in the form that all kernels take."""
    types = pyarrow().types
    if hasattr(column, "chunks"):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    column = getattr(column, "storage", column)
    return column.cast(pyarrow().large_string()) if types.is_string_view(column.type) else column


def decoded(column: Any) -> Any:
    """The values that a dictionary column stands for."""
    is_coded = pyarrow().types.is_dictionary(column.type)
    return plain(column.dictionary).take(column.indices) if is_coded else column


def is_list(kind: Any) -> bool:
    """Of any of Arrow's five types of list."""
    return hasattr(kind, "value_field")


def flattened(column: Any) -> tuple[Any, NumPyArray]:
    """The items of a column of lists, and how many each row has. A null row has none."""
    lengths = column.value_lengths()
    counts = as_numpy(lengths.fill_null(0) if lengths.null_count else lengths)
    return plain(column.flatten()), counts.astype(np.int64)


def as_numpy(column: Any) -> NumPyArray:
    """Numbers or flags without nulls. `to_numpy` would import pandas, which takes 0.2 s."""
    if pyarrow().types.is_boolean(column.type):
        return as_numpy(column.cast(pyarrow().uint8())).view(bool)
    return np.from_dlpack(column)


def first_null(column: Any) -> int:
    return int(as_numpy(column.is_null()).argmax())


def ragged(name: str, column: Any) -> tuple[NumPyArray, NumPyArray]:
    """A list for each image, of numbers or of boxes: the (N,) or (N, K) values, and the counts."""
    if not is_list(column.type):
        raise TypeError(f"{name} must have a list for each image; got a column of {column.type}")
    values, counts = flattened(column)

    def image_of(row: int) -> int:
        return int(np.searchsorted(np.cumsum(counts), row, side="right"))

    shape: tuple[int, ...] = (len(values),)
    if is_list(values.type) and not values.null_count:
        values, widths = flattened(values)
        shape = len(widths), int(widths[0]) if len(widths) else 4
        if (uneven := widths != shape[1]).any():
            row = int(uneven.argmax())
            raise ValueError(
                f"{name} of image {image_of(row)} has a row of {widths[row]} numbers, but the "
                f"first row has {shape[1]}"
            )
    if values.null_count:
        row = first_null(values) // (shape[1] if shape[1:] else 1)
        raise ValueError(f"{name} of image {image_of(row)} has a null")
    if not len(values):  # Lists that are all empty may have no type.
        return np.empty(shape), counts
    types = pyarrow().types
    if not (types.is_integer(values.type) or types.is_floating(values.type)):
        raise TypeError(f"{name} must hold numbers; got {values.type}")
    return as_numpy(values).reshape(shape), counts
