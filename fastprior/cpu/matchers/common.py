"""What the matchers share on the CPU, where one thread has a whole image."""

from typing import Any

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.batch import AssignArgs, ThreadTile
from ..._core.types import BACKGROUND, Array
from ..runtime.compile import helper


@helper
def one_thread() -> ThreadTile:
    none, one = np.int64(0), np.int64(1)
    return ThreadTile(none, one, none, one)  # type: ignore[arg-type]


@helper
def fill(array: Array, start: int, count: int, value: Any) -> None:
    part = array[start : start + count]
    for i in range(len(part)):
        part[i] = value


@helper
def start_as_background(job: AssignArgs, image: int) -> None:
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
