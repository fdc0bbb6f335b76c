"""Copies a device array of any dtype and strides into a contiguous one."""

from .._records import Array
from ._launch import blocks_for, launch
from ._runtime import cuda


def copy_rows(source: Array, out: Array, first_row: int) -> None:
    kernel = _copy_vector if source.ndim == 1 else _copy_matrix
    launch(kernel, blocks_for(source.shape[0]), source, out, first_row)


@cuda.jit
def _copy_vector(source: Array, out: Array, first_row: int) -> None:
    for row in range(cuda.grid(1), source.shape[0], cuda.gridsize(1)):
        out[first_row + row] = source[row]


@cuda.jit
def _copy_matrix(source: Array, out: Array, first_row: int) -> None:
    for row in range(cuda.grid(1), source.shape[0], cuda.gridsize(1)):
        for column in range(source.shape[1]):
            out[first_row + row, column] = source[row, column]
