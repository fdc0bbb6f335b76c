"""Turns a kernel's report of bad input into an error or a warning.

A call that has waited for its kernels looks up the bad value, and names it. A report that a GPU
brings late has only a kind, an image and a row, since the arrays may be gone by then.
"""

import sys
import warnings
from typing import Any

from .._core import faults as kinds
from .._core.boxes import COORDINATE_LIMIT

_BOX = "boxes: image {image}, row {row} is {value}"
_LABEL = "labels: image {image}, row {row} is {value}"
_FROM_ZERO = "For K classes counted from 0, pass background=K"
# Each kind's message, and what stands for the value in a late one.
_ERRORS = {
    kinds.BAD_BOX: (
        f"{_BOX}; a box must be finite (within {COORDINATE_LIMIT:.0e}) with a positive width and "
        "height{turned}. {cure}",
        "no box",
    ),
    kinds.FRACTIONAL_LABEL: (
        f"{_LABEL}, but labels must be whole numbers within int64. {{cure}}",
        "a fraction",
    ),
    kinds.NEGATIVE_LABEL: (f"{_LABEL}, but classes count from 0. {{cure}}", "negative"),
    kinds.HIGH_LABEL: (f"{_LABEL}, but {{classes}}, and classes count from 0", "a high number"),
    kinds.BACKGROUND_LABEL: (f"{_LABEL}, which stands for background. {_FROM_ZERO}", "a number"),
    kinds.IGNORE_LABEL: (f"{_LABEL}, which stands for ignore. {_FROM_ZERO}", "a number"),
    kinds.BAD_COUNTS: ("counts has a negative number, or does not fit the rows of boxes", ""),
    kinds.NOT_FRACTIONS: (
        "boxes: image {image} has no box inside [-1, 2], but boxes must be fractions of the image, "
        "like the priors or the predictions; divide pixels by the image size",
        "",
    ),
    kinds.NOT_PIXELS: (
        "boxes: every box of image {image} lies inside the first pixel, but boxes must be in "
        "pixels; multiply fractions by the image size",
        "",
    ),
    kinds.NOT_PROBABILITIES: (
        "scores must be probabilities, not logits, but some lie outside [0, 1]; apply the sigmoid "
        "first",
        "",
    ),
    kinds.NOT_LOGITS: (
        "scores must be logits, but they look like probabilities: all lie in [0, 1], and most "
        "below 0.1; pass them without the sigmoid or softmax",
        "",
    ),
    kinds.DIVERGED: (
        "the predictions of image {image} are not finite, so none can match: training has diverged",
        "",
    ),
    kinds.NO_CLASS: ("labels{at} is {value}, but {classes}, counted from 0{reserved}", "no class"),
    kinds.BAD_QUALITY: ("quality{at} is {value}, but a target must be from 0 to 1", "outside"),
    kinds.BAD_CLASS_WEIGHT: ("class_weights must be finite, and 0 or more", ""),
    kinds.OTHER_BACKGROUND: (
        "most priors have the same class, the first or the last, so that label seems to be the "
        "background's, as in an Assigner's labels. Pass the assigner's whole result in place of "
        "its labels, or its background and ignore (by default 0 and -1). If the label is a class, "
        "pass background=-1",
        "",
    ),
    kinds.BAD_TARGET: (
        "target{at} is {value}, but must be finite corners with x2 >= x1 and y2 >= y1; an assigner "
        "gives those with coding='corners'",
        "no box",
    ),
    kinds.BAD_WEIGHT: ("weight{at} is {value}, but must be 0 or more", "negative"),
    kinds.BAD_MATCH: (
        "matched{at} is {value}, which is neither -1 nor the row of one of image {image}'s boxes",
        "a number",
    ),
    kinds.NEGATIVE_SIDE: (
        "predicted has a side of {value} in image {image}, but must hold centres and sides in "
        "fractions of the image, as a sigmoid gives them",
        "less than 0",
    ),
    kinds.BAD_DIVISOR: ("divisor must be above 0", ""),
    kinds.BACKGROUND_COLUMN: (
        "targets.labels{at} is {value}, but the priors without a box, and no others, must have "
        "the label of the loss's background{reserved}. Give the Assigner and the loss the same "
        "background",
        "a number",
    ),
}
# These name no row, so that Python shows each only once.
_WARNINGS = {
    kinds.BACKGROUND_LABEL: "some boxes carry the background's label, and invalid='skip' leaves "
    f"them out, so a whole class may be lost. {_FROM_ZERO}",
    kinds.HIGH_LABEL: "some boxes have a label past the columns of scores, and invalid='skip' "
    "leaves them out, so a whole class may be lost. Classes count from 0",
    kinds.DIVERGED: "an image's predictions are not finite, so none can match: training may have "
    "diverged",
}
_USUAL_WORDS = {
    "turned": "",
    "cure": "Mend the annotation",
    "classes": "the scores have fewer columns",
    "reserved": "",
}


def announce(word: int, is_late: bool = False, **words: Any) -> None:
    """Raise or warn, as the report's level says. `words` fill the gaps of its message."""
    kind, image, row = kinds.unpacked(word)
    template, value = _ERRORS[kind]
    place = {"image": image, "row": row, "at": [image, row], "value": value}
    message = template.format_map(_USUAL_WORDS | place | words)
    if not kinds.is_error(word):
        warn(_WARNINGS.get(kind, message))
    elif is_late:
        raise ValueError(
            f"{message}. A GPU reports this late, so it may be of an earlier call of an assigner "
            "or a loss. To have that call raise, and name the value, pass invalid='raise' to the "
            "assigner, or for a loss use torch.autograd.set_detect_anomaly(True)"
        )
    else:
        raise ValueError(message)


def warn(message: str) -> None:
    """At the first line outside fastprior, however deep the call has gone."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastprior."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
