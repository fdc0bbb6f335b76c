"""Max-IoU: a prior takes its best box by two thresholds, and a box may rescue its best priors."""

from typing import NamedTuple

from ..arithmetic import ZERO, shared
from ..types import BACKGROUND, IGNORED, Float, Real

# Values of MaxIoU.rescue: which of the priors tied for a box's best IoU become positive, and whose.
NO_RESCUE, ALL, FIRST, OWN = range(4)


class MaxIoU(NamedTuple):
    rescue: int
    positive: Float
    negative: Float
    min_positive: Float
    ignore_iof: Float


@shared
def rescues(rule: MaxIoU, best_iou: Real) -> bool:
    return bool((rule.rescue != NO_RESCUE) & (best_iou > ZERO) & (best_iou >= rule.min_positive))


@shared
def by_thresholds(rule: MaxIoU, slot: int, iou: Real) -> int:
    unmatched = BACKGROUND if iou < rule.negative else IGNORED
    return slot if iou >= rule.positive else unmatched
