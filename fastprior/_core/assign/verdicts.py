"""What validation says of a box. A batch's verdict is the greatest of its boxes'."""

from typing import Any

import numpy as np

from ..math.arithmetic import ONE, shared
from ..types import Box

# The units of the priors.
ANY_UNITS, FRACTIONS, PIXELS = range(3)
# So one box that fits the units excuses the rest, and one invalid box spoils the batch.
UNDECIDED, WRONG_UNITS, RIGHT_UNITS, INVALID = range(4)

_SLACK = np.float32(0.05)


@shared
def _lies_within(box: Box, margin: Any) -> Any:
    """The unit square, grown by a margin."""
    low, high = -margin, ONE + margin
    return (box[0] >= low) & (box[1] >= low) & (box[2] <= high) & (box[3] <= high)


@shared
def units_verdict(corners: Box, units: int) -> int:
    """Of a valid box. Fractions may pass the edge. A whole pixel or none could be either."""
    if units == FRACTIONS:
        return RIGHT_UNITS if _lies_within(corners, ONE) else WRONG_UNITS
    if units == PIXELS and _lies_within(corners, _SLACK):
        is_whole = (corners[2] - corners[0] >= ONE) & (corners[3] - corners[1] >= ONE)
        return UNDECIDED if is_whole | (corners[2] == corners[0]) else WRONG_UNITS
    return RIGHT_UNITS
