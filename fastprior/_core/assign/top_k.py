"""A box's k best priors, by insertion into `size` sort keys at `at` in an array, best first."""

import threading
from typing import Any

from ..math.arithmetic import shared
from ..math.sort_keys import NOTHING
from ..types import Array
from .records import CONTESTED

LONGEST_LIST = 1024

_simulator_lock = threading.Lock()


def raise_to(array: Array, index: int, value: int) -> Any:
    """array[index] = max(array[index], value); returns the old value. Atomic on a GPU."""
    with _simulator_lock:
        old = array[index]
        array[index] = max(old, value)
    return old


@shared
def clear(keys: Array, at: int, size: int) -> None:
    for i in range(at, at + size):
        keys[i] = NOTHING


@shared
def offer(keys: Array, at: int, size: int, key: int) -> None:
    position = at + size - 1
    if key > keys[position]:
        while position > at and key > keys[position - 1]:
            keys[position] = keys[position - 1]
            position -= 1
        keys[position] = key


@shared
def take(takers: Array, index: int, slot: int) -> None:
    """Note that a box takes a prior, with CONTESTED if another has."""
    if raise_to(takers, index, slot) >= 0:
        raise_to(takers, index, slot | CONTESTED)
