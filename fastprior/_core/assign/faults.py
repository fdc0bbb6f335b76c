"""How kernels report bad input, which they cannot raise.

A report is one int64 that holds a level, an image, a row and a kind. The greatest report wins, so
an error outranks a warning, and the first bad row outranks later ones. The host reads one number,
and can never see half of a report. `_util/faults.py` has the messages.
"""

from ..math.arithmetic import shared
from ..types import Array
from .top_k import raise_to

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
) = range(22)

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
