"""Ranking without sorting: sort keys, and short lists of the best of them."""

import threading
from typing import Any

import numpy as np

from .arithmetic import ZERO, shared
from .elementary import bits_of, from_bits
from .types import Array, Real

# Sort keys: a float32 score and an index in one int64, which is greater for the better of two.
#
# The score is the high half. Of equal scores the lower index has the greater key, so a maximum or a
# sort of keys gives one result in whatever order threads arrive.

_LOW = 0x7FFF_FFFF
NOTHING = ((0x7F80_0000 ^ _LOW) - 2**31) << 32  # Its score is -inf, and every key is greater.


@shared
def ordered(bits: int) -> int:
    """The bits of a float as an integer that sorts like it, and back."""
    return bits ^ ((bits >> 31) & _LOW)


@shared
def key_from(bits: int, index: int) -> int:
    """Of a score's `ordered` bits, which are its own if it is not negative."""
    return (bits << 32) | (_LOW - np.int64(index))  # type: ignore[return-value]


@shared
def key_of(score: Real, index: int) -> int:
    return key_from(ordered(bits_of(score + ZERO)), index)


@shared
def least_key(score: Real) -> int:
    """The lowest key of a score that is not negative."""
    return key_from(bits_of(score), _LOW)


@shared
def score_of(key: int) -> Real:
    return from_bits(ordered(key >> 32))


@shared
def index_of(key: int) -> int:
    return _LOW - (key & _LOW)


@shared
def wins(score: Real, index: int, best_score: Real, best_index: int, last_wins: bool) -> Any:
    """Whether a candidate replaces the best so far, in whatever order they are met."""
    wins_tie = index > best_index if last_wins else index < best_index
    return (score > best_score) | ((score == best_score) & wins_tie)


# A box's k best priors, by insertion into `size` sort keys at `at` in an array, best first.

LONGEST_LIST = 1024
# A bit beside a slot in `matched` while a matcher works. So a batch holds fewer boxes than this.
CONTESTED = 1 << 30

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
