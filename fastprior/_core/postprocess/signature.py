"""A cheap signature of the values in one image's outputs: which ranges a few samples fall in.

It judges nothing. The host looks closely at the first outputs that have each signature (see
postprocess/plausibility.py), so a model's later calls pay only for these few reads.
"""

import numpy as np

from ..math.arithmetic import HALF, greater, mul, shared
from ..score_range import MOST_PROBABILITY, SLACK, SMALL, sample_index
from ..strided import real_in
from ..types import NONE, Real
from .records import BOX, CODING_CXCYWH, OBJECTNESS, SCORES, PostprocessArgs, field, level_of
from .scores import prior_and_column

SAMPLES = 17  # The last is the best candidate.
BEST_PRIOR_SHIFT = 32  # The signature has the bits below, and that candidate's prior those above.
LARGE = np.float32(12)  # No log side or logit of a box is larger.
REACH = np.float32(8)  # in strides: a decoded centre lies no further from its cell

# Each kind of value has a bit for each of five ranges.
_RANGES = 5
_BOX, _SCORE, _LAST_SCORE, _BEST_BOX, _BEST_SCORE, _OFF_GRID = range(0, 6 * _RANGES, _RANGES)


@shared
def _range_of(value: Real) -> int:
    above = np.int64(value >= -SLACK) + np.int64(value >= SMALL)
    return int(above + np.int64(value > MOST_PROBABILITY) + np.int64(value > LARGE))


@shared
def sample_signature(job: PostprocessArgs, image: int, nth: int, best_key: int) -> int:
    """One sample's bits of the signature. `best_key` is NONE without any candidate."""
    prior, column = sample_index(nth, 1, job.head.priors), sample_index(nth, 2, job.head.classes)
    is_best, signature = nth == SAMPLES - 1 and best_key != NONE, 0
    if is_best:
        prior, column = prior_and_column(job, best_key)
        signature = prior << BEST_PRIOR_SHIFT
    level, coding = level_of(job, prior), job.coding
    for i in range(7 if job.head.has_objectness else 6):  # One loop, since all is inlined.
        start = BOX if i < 4 else SCORES if i < 6 else OBJECTNESS
        at = i * coding.bins if i < 4 else column if i == 4 else job.head.classes - 1
        value = real_in(field(job, level, start), image, prior, at if i < 6 else 0)
        kind = _BOX if i < 4 else _LAST_SCORE if i == 5 else _SCORE
        if is_best and i < 5:
            kind = _BEST_BOX if i < 4 else _BEST_SCORE
        signature |= 1 << kind + _range_of(value)
        if i < 2 and coding.kind <= CODING_CXCYWH and not is_best:
            centre = mul(job.priors[prior, i] + job.priors[prior, i + 2], HALF)
            away = mul(value, coding.y_scale if i else coding.x_scale) - centre
            if greater(away, -away) > mul(REACH, job.strides[level, i]):
                signature |= 1 << _OFF_GRID
    return signature
