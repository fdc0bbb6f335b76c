"""Sums over the classes of one point.

Terms are added in fixed point. That is exact in any order, so the CPU's vectors and a GPU's
thread get the same bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..math.arithmetic import HALF, ZERO, greater, lesser, mul, shared
from ..math.elementary import LARGEST, bits_of, from_bits
from ..math.sort_keys import ordered
from ..strided import KIND_FLOAT32, load_float32, real_at, row_offset
from ..types import Real
from .records import Predictions

NAN = np.float32(np.nan)
_UNITS, _UNIT = np.float32(2**30), np.float32(2**-30)


# A sum as four int32 digits of 15 bits: with one int64, the CPU's vectors would be half as long.
Digits = tuple[Any, Any, Any, Any]
_DIGIT, _RUN = 0x7FFF, 1 << 15  # No digit overflows within a run of that many terms.


@shared
def _plus(digits: Digits, term: Real) -> Digits:
    term = lesser(greater(term, ZERO), _UNITS)
    whole = np.int32(term)
    fraction = np.int32(mul(term - np.float32(whole), _UNITS) + HALF)
    return (
        np.int32(digits[0] + (whole >> 15)),
        np.int32(digits[1] + (whole & _DIGIT)),
        np.int32(digits[2] + (fraction >> 15)),
        np.int32(digits[3] + (fraction & _DIGIT)),
    )


def summed(term: Callable[[Real, Real], Real]) -> Callable[[Predictions, int, int, Real], Real]:
    """A function that sums term(score, shift) >= 0.

    It gives NaN if a score is NaN or +inf. A logit of -inf is how a class is masked.
    """

    @shared
    def total(predictions: Predictions, image: int, prior: int, shift: Real) -> Real:
        ref, units, faults = predictions.scores, np.int64(0), False
        start, left, step = row_offset(ref, image, prior), predictions.classes, ref.column_step
        while left > 0:
            digits: Digits = np.int32(0), np.int32(0), np.int32(0), np.int32(0)
            if ref.kind == KIND_FLOAT32 and step == 4:  # This loop vectorises.
                for column in range(min(left, _RUN)):
                    score = load_float32(ref.address + start, 4 * column)
                    digits = _plus(digits, term(score, shift))
                    faults |= not score <= LARGEST
            else:
                for column in range(min(left, _RUN)):
                    score = real_at(ref.address, ref.kind, start + column * step)
                    digits = _plus(digits, term(score, shift))
                    faults |= not score <= LARGEST
            units += (np.int64(digits[0]) << 45) + (np.int64(digits[1]) << 30)
            units += (np.int64(digits[2]) << 15) + np.int64(digits[3])
            start, left = start + _RUN * step, left - _RUN
        return NAN if faults else mul(np.float32(units), _UNIT)

    return total


@shared
def highest_score(predictions: Predictions, image: int, prior: int) -> Real:
    """Compared as integers, since a maximum of floats does not vectorise."""
    ref, best = predictions.scores, np.int32(-(2**31))
    start = row_offset(ref, image, prior)
    if ref.kind == KIND_FLOAT32 and ref.column_step == 4:
        for column in range(predictions.classes):
            score = load_float32(ref.address + start, 4 * column)
            best = max(best, np.int32(ordered(bits_of(score))))
    else:
        for column in range(predictions.classes):
            score = real_at(ref.address, ref.kind, start + column * ref.column_step)
            best = max(best, np.int32(ordered(bits_of(score))))
    return from_bits(ordered(np.int64(best)))  # type: ignore[arg-type]
