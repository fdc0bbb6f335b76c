"""The floor: the time just to fill the outputs, on the same threads."""

import numba
import numpy as np


@numba.njit(parallel=True)
def _fill(buffers, value, parts):
    for part in numba.prange(parts):
        for words in buffers:
            size, nth = len(words), np.int64(part)
            own = words[size * nth // parts : size * (nth + 1) // parts]
            for i in range(len(own)):
                own[i] = 0 if value is None else value


def filler(*arrays, memset=False):
    """A constant 0 compiles to memset, which some processors run faster than any other store."""
    buffers = tuple(array.reshape(-1).view(np.int32) for array in arrays)
    return lambda: _fill(buffers, None if memset else 1, numba.get_num_threads())
