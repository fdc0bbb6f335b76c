"""What validation says of a box. A batch's verdict is the greatest of its boxes'."""

from typing import Any

import numpy as np

from ..math.arithmetic import HALF, ONE, mul, shared
from ..types import Box

# The units of the priors.
ANY_UNITS, FRACTIONS, PIXELS = range(3)
# So one box that fits the units excuses the rest, and one invalid box spoils the batch.
UNDECIDED, WRONG_UNITS, RIGHT_UNITS, INVALID = range(4)

_SLACK, _CORE, _SMALL = np.float32(0.05), np.float32(1 / 64), np.float32(1.5)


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


@shared
def rotated_core(box: Box) -> Box:
    """Corners for `units_verdict`, from a centre and sides. Before its turn, a box in fractions
    may stick far out of the image, so only the middle of a small one counts."""
    share = _CORE if (box[2] < _SMALL) & (box[3] < _SMALL) else HALF
    across, down = mul(box[2], share), mul(box[3], share)
    return box[0] - across, box[1] - down, box[0] + across, box[1] + down
