"""The floor: the time just to fill the outputs, on the same threads."""

import numba
import numpy as np


@numba.njit(parallel=True)
def _fill(buffers, value, parts):
    for part in numba.prange(parts):
        for words in buffers:
            own = words[
                len(words) * np.int64(part) // parts : len(words) * (np.int64(part) + 1) // parts
            ]
            for i in range(len(own)):
                own[i] = value


def filler(*arrays):
    buffers = tuple(array.reshape(-1).view(np.int32) for array in arrays)
    return lambda: _fill(buffers, 0, numba.get_num_threads())
