"""Who wins. A score and an index make one integer *key*, greater for the better of two.

Of equal scores the lower index has the greater key, so no result depends on the order in which
threads arrive.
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
def key_of(score: Real, index: int) -> int:
    return (ordered(bits_of(score + ZERO)) << 32) | (_LOW - np.int64(index))  # type: ignore[return-value]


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
