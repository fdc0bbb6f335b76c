"""Copies a device array of any dtype and strides into a contiguous one."""

from .._core.records import Array
from ._launch import blocks_for, launch
from ._runtime import cuda


def copy_rows(source: Array, out: Array, first_row: int) -> None:
    if source.size == 0:
        return
    if source.ndim <= 2:
        kernel = _copy_vector if source.ndim == 1 else _copy_matrix
        launch(kernel, blocks_for(source.size), source, out, first_row)
    elif source.is_c_contiguous():
        copy_rows(
            source.reshape(source.size), out.reshape(out.size), first_row * out.size // len(out)
        )
    else:
        for row in range(len(source)):
            copy_rows(source[row], out[first_row + row], 0)


@cuda.jit
def _copy_vector(source: Array, out: Array, first_row: int) -> None:
    for row in range(cuda.grid(1), source.shape[0], cuda.gridsize(1)):
        out[first_row + row] = source[row]


@cuda.jit
def _copy_matrix(source: Array, out: Array, first_row: int) -> None:
    for i in range(cuda.grid(1), source.size, cuda.gridsize(1)):
        row, column = i // source.shape[1], i % source.shape[1]
        out[first_row + row, column] = source[row, column]
