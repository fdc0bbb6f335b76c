"""Whether a sample of a model's scores looks like logits or like probabilities.

Nearly all of a detector's scores are the background's: far below 0 as logits, and just above 0
as probabilities. So a small sample tells them apart, where reading all would take longer than
the call itself.
"""

from typing import Any

import numpy as np

from .math.arithmetic import ONE, ZERO, shared
from .math.elementary import is_finite
from .types import Real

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
