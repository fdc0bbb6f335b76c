"""How kernels report bad input, which they cannot raise.

A report is one int64 that holds a level, an image, a row and a kind. The greatest report wins, so
an error outranks a warning, and the first bad row outranks later ones. The host reads one number,
and can never see half of a report. `_util/faults.py` has the messages.
"""

from typing import Any

import numpy as np

from .arithmetic import ONE, ZERO, shared
from .elementary import is_finite
from .select import raise_to
from .types import Array, Real

# Levels. A bad row outranks what is wrong with a whole image, since it may be the cause.
WARNING, IMAGE_ERROR, ROW_ERROR = 1, 2, 3

(
    NO_FAULT,
    # Of a row of ground truth.
    BAD_BOX,
    FRACTIONAL_LABEL,
    NEGATIVE_LABEL,
    HIGH_LABEL,
    BACKGROUND_LABEL,
    IGNORE_LABEL,
    # Of an image or a batch.
    BAD_COUNTS,
    NOT_FRACTIONS,
    NOT_PIXELS,
    NOT_PROBABILITIES,
    NOT_LOGITS,
    DIVERGED,
    # Of a loss's other arguments.
    NO_CLASS,
    BAD_QUALITY,
    BAD_CLASS_WEIGHT,
    OTHER_BACKGROUND,
    BAD_TARGET,
    BAD_WEIGHT,
    BAD_MATCH,
    NEGATIVE_SIDE,
    BAD_DIVISOR,
    BACKGROUND_COLUMN,
) = range(23)

_ROW_AT, _IMAGE_AT, _LEVEL_AT = 5, 36, 61
_LAST_KIND, _LAST_ROW, _LAST_IMAGE = 2**5 - 1, 2**31 - 1, 2**25 - 1


@shared
def report(faults: Array, level: int, kind: int, image: int, row: int) -> None:
    place = (_LAST_IMAGE - min(image, _LAST_IMAGE)) << _IMAGE_AT
    place |= (_LAST_ROW - min(row, _LAST_ROW)) << _ROW_AT
    raise_to(faults, 0, level << _LEVEL_AT | place | kind)


@shared
def is_error(word: int) -> bool:
    return word >> _LEVEL_AT > WARNING


def unpacked(word: int) -> tuple[int, int, int]:
    """A report's kind, image and row."""
    image, row = ~word >> _IMAGE_AT & _LAST_IMAGE, ~word >> _ROW_AT & _LAST_ROW
    return word & _LAST_KIND, image, row


# Whether a sample of a model's scores looks like logits or like probabilities.
#
# Nearly all of a detector's scores are the background's: far below 0 as logits, and just above 0 as
# probabilities. So a small sample tells them apart, where reading all would take longer than the
# call itself.

# What a model's scores hold.
NO_SCORES, PROBABILITIES, LOGITS = range(3)

SAMPLES = 128
_LEAST_SAMPLES = 32  # of scores from 0 to 1, before they cannot pass for logits
SLACK, SMALL = np.float32(0.02), np.float32(0.1)  # The slack is for quantised outputs.
MOST_PROBABILITY = ONE + SLACK
# The multiples of these fractions of 2**32 fill a cube evenly (Roberts' R3 sequence).
_STEPS = 3518319155, 2882110345, 2360945575

# A tally of samples holds three counts of ten bits each, so that tallies add up.
_BITS = 10
_FINITE, _OUTSIDE, _TINY = 1, 1 << _BITS, 1 << 2 * _BITS


@shared
def sample_index(nth: Any, axis: int, length: int) -> Any:
    """Along one of three axes. Sample 0 is the first element."""
    step = _STEPS[0] if axis == 0 else _STEPS[1] if axis == 1 else _STEPS[2]
    return ((nth * step & 0xFFFF_FFFF) * length) >> 32


@shared
def tally_of(score: Real) -> int:
    if not is_finite(score):
        return 0
    is_outside = (score < -SLACK) | (score > MOST_PROBABILITY)
    is_tiny = (score > ZERO) & (score < SMALL)
    return _FINITE + (_OUTSIDE if is_outside else 0) + (_TINY if is_tiny else 0)


@shared
def contradicts(tally: int, expected: int, size: int) -> bool:
    """Whether a sample of `size` scores is of the other kind than the `expected` one."""
    finite, outside, tiny = tally % _OUTSIDE, tally % _TINY // _OUTSIDE, tally // _TINY
    if expected == LOGITS:
        return not outside and min(finite, size) >= _LEAST_SAMPLES and 4 * tiny >= 3 * finite
    return expected == PROBABILITIES and outside > 0
