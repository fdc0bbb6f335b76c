"""Who wins. A score and an index make one integer *key*, greater for the better of two.

Of equal scores the lower index has the greater key, so no result depends on the order in which
threads arrive. A *list* is `size` keys at `at` in an array, best first.
"""

import threading
from typing import Any

import numpy as np

from ..arithmetic import ZERO, shared
from ..elementary import bits_of, from_bits
from ..records import Array, Real
from .records import FLAG

_LOW = 0x7FFF_FFFF
NOTHING = ((0x7F80_0000 ^ _LOW) - 2**31) << 32  # Its score is -inf, and every key is greater.
LONGEST_LIST = 1024

_simulator_lock = threading.Lock()


def raise_to(array: Array, index: int, value: int) -> Any:
    """array[index] = max(array[index], value); returns the old value. Atomic on a GPU."""
    with _simulator_lock:
        old = array[index]
        array[index] = max(old, value)
    return old


@shared
def ordered(bits: int) -> int:
    """The bits of a float as an integer that sorts like it, and back."""
    return bits ^ ((bits >> 31) & _LOW)


@shared
def key_of(score: Real, index: int) -> int:
    return (ordered(bits_of(score + ZERO)) << 32) | (_LOW - np.int64(index))  # type: ignore[return-value]


@shared
def score_of(key: int) -> Real:
    return from_bits(ordered(key >> 32))


@shared
def index_of(key: int) -> int:
    return _LOW - (key & _LOW)


@shared
def clear(keys: Array, at: int, size: int) -> None:
    for i in range(at, at + size):
        keys[i] = NOTHING


@shared
def offer(keys: Array, at: int, size: int, key: int) -> None:
    place = at + size - 1
    if key > keys[place]:
        while place > at and key > keys[place - 1]:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key


@shared
def take(takers: Array, index: int, slot: int) -> None:
    """Note that a box takes a prior, with FLAG if another has."""
    if raise_to(takers, index, slot) >= 0:
        raise_to(takers, index, slot | FLAG)
