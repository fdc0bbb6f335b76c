"""Sort keys: a float32 score and an index in one int64, which is greater for the better of two.

The score is the high half. Of equal scores the lower index has the greater key, so a maximum or a
sort of keys gives one result in whatever order threads arrive.
"""

from typing import Any

import numpy as np

from ..types import Real
from .arithmetic import ZERO, shared
from .elementary import bits_of, from_bits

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
