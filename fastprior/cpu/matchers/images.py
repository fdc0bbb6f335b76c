"""What the matchers share on the CPU, where one thread has a whole image."""

from typing import Any

import numpy as np
from numba.extending import overload

from ..._core import arithmetic
from ..._core.arithmetic import ZERO
from ..._core.matchers import ranking
from ..._core.matchers.records import Job, Team
from ..._core.records import BACKGROUND, Array
from ..runtime import loads  # noqa: F401  It teaches Numba to read tables.
from ..runtime.compile import HELPER_OPTIONS, helper

_INLINED = {"target": "cpu", "jit_options": {**HELPER_OPTIONS, "forceinline": True}}


def _raise_to(array: Array, index: int, value: int) -> Any:
    old = array[np.uint64(index)]
    array[np.uint64(index)] = max(old, value)
    return old


arithmetic.register(overload, ranking.raise_to, _raise_to, **_INLINED)


@helper
def alone() -> Team:
    none, one = np.int64(0), np.int64(1)
    return Team(none, one, none, one)  # type: ignore[arg-type]


@helper
def fill(array: Array, start: int, count: int, value: Any) -> None:
    part = array[start : start + count]
    for i in range(len(part)):
        part[i] = value


@helper
def start_as_background(job: Job, image: int) -> None:
    fill(job.out.matched, image * job.width, job.width, BACKGROUND)
    fill(job.out.quality, image * job.width, job.width, ZERO)


@helper
def next_unlike(array: Array, index: int, stop: int, usual: int) -> int:
    """The first index from this one whose value is not the usual one, or `stop`."""
    while index + 16 <= stop:
        differences = usual ^ usual
        for i in range(16):
            differences |= array[np.uint64(index + i)] ^ usual
        if differences:
            break
        index += 16
    while index < stop and array[np.uint64(index)] == usual:
        index += 1
    return index
