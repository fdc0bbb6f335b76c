"""Says which row made a batch invalid. Kernels only flag that there is one."""

from typing import Any, NamedTuple

import numpy as np

from .._backends.base import Backend
from .._backends.host import HOST
from .._core.assign.ground_truth import ANGLE_LIMIT
from .._core.assign.verdicts import (
    ANY_UNITS,
    FRACTIONS,
    PIXELS,
    RIGHT_UNITS,
    UNDECIDED,
    WRONG_UNITS,
    rotated_core,
    units_verdict,
)
from .._core.boxes.geometry import COORDINATE_LIMIT, convert, is_valid_box, is_valid_or_flat_box
from .._core.types import CXCYWH, CXCYWHR, INT64, XYXY, DType, NumPyArray
from .batch import RaggedBatch
from .packed import pack, presence

_WRONG_UNITS = {
    FRACTIONS: "no box lies inside [-1, 2], but the priors are normalized: boxes must be in the "
    "priors' units, so divide pixels by the image size",
    PIXELS: "every box lies inside the first pixel, but the priors are in pixels: boxes must be in "
    "the priors' units, so multiply fractions by the image size",
}
_NOT_FRACTIONS = "boxes must be fractions of the image, but none is; divide pixels by its size"


def units_of(priors: Any) -> int:
    """Only a PriorSet says. In an image of a few pixels the two look alike."""
    if getattr(priors, "normalized", None) is None:
        return ANY_UNITS
    return FRACTIONS if priors.normalized else PIXELS if min(priors.image_size) >= 16 else ANY_UNITS


class Validity(NamedTuple):
    """What an assigner asks of a row."""

    dtype: DType
    background: int
    ignore: int
    units: int
    classes: int | None = None  # labels lie in range(classes); None allows negative ones too
    box_format: int = XYXY
    allows_flat: bool = False
    classes_text: str = "scores has {} columns"


def refuse_invalid(batch: RaggedBatch, valid: Validity, may_be_padding: bool = False) -> None:
    """Raise for the first invalid row, for wrong counts or for wrong units. It reads from a GPU.

    `may_be_padding` says that the kernel flags padding too, so that there may be nothing to raise.
    """
    host: Backend[Any] = HOST
    views = batch.on_host().read(host)
    boxes, labels, offsets = map(np.asarray, pack(host, views, valid.dtype, INT64, 0))
    is_present = np.ones(views.rows, bool)
    if views.form == "padded" and (present := presence(host, views)) is not None:
        is_present = host.hide_padding(is_present, present, False)
    with np.errstate(all="ignore"):
        corners = convert(tuple(boxes.T[:4]), valid.box_format, XYXY)
        is_box = (is_valid_or_flat_box if valid.allows_flat else is_valid_box)(corners)
        is_box &= (abs(boxes[:, 4:]) <= ANGLE_LIMIT).all(axis=1)
    if views.labels:
        is_whole = labels == pack(host, views, valid.dtype, INT64, 1).labels
    else:
        labels, is_whole = labels * (valid.classes is None), is_present
    is_class = is_whole & (labels != valid.background) & (labels != valid.ignore)
    if valid.classes is not None:
        is_class &= (labels >= 0) & (labels < valid.classes)
    for row in np.flatnonzero(is_present & ~(is_box & is_class))[:1]:
        image = int(np.searchsorted(offsets, row, side="right")) - 1
        nth = row - offsets[image]
        if not is_box[row]:
            raise ValueError(f"boxes: image {image}, row {nth} {_box_fault(boxes[row], valid)}")
        label = labels[row]
        if not is_whole[row]:
            given, index = (image, nth) if views.form == "list" else (0, row)
            label = np.asarray(views.labels[given]).flat[index]
        fault = _label_fault(label, is_whole[row], valid)
        raise ValueError(f"labels: image {image}, row {nth} is {label}, {fault}")
    rows = np.column_stack(corners)[is_present]
    if valid.box_format == CXCYWHR:
        rows = np.array([rotated_core(tuple(box[:4])) for box in boxes[is_present]])
    if _has_wrong_units(rows, valid.units):
        raise ValueError(
            _NOT_FRACTIONS if valid.box_format == CXCYWH else _WRONG_UNITS[valid.units]
        )
    if not (may_be_padding and views.form == "padded"):
        raise ValueError("boxes, labels or counts changed during the call")


def _cure(valid: Validity) -> str:
    # Only adapters and losses allow flat boxes, and they have no such setting.
    return "Mend the annotation" if valid.allows_flat else "Pass invalid='skip' to leave it out"


def _has_wrong_units(corners: NumPyArray, units: int) -> bool:
    verdict = UNDECIDED
    for box in corners:
        if (verdict := max(verdict, units_verdict(tuple(box), units))) == RIGHT_UNITS:
            break
    return verdict == WRONG_UNITS


def _box_fault(box: NumPyArray, valid: Validity) -> str:
    turned = f", and an angle within {ANGLE_LIMIT:.0f}" * (len(box) > 4)
    return (
        f"is [{', '.join(map(str, box))}] in {box.dtype}; a box must be finite "
        f"(within {COORDINATE_LIMIT:.0e}) with a positive width and height{turned}. {_cure(valid)}"
    )


def _label_fault(label: int, is_whole: bool, valid: Validity) -> str:
    if not is_whole:
        return f"but labels must be whole numbers within int64. {_cure(valid)}"
    if valid.classes is not None and label < 0:
        return f"but classes count from 0. {_cure(valid)}"
    if valid.classes is not None and label >= valid.classes:
        return f"but {valid.classes_text.format(valid.classes)}, and classes count from 0"
    role = "background" if label == valid.background else "ignore"
    return f"which stands for {role}. For K classes counted from 0, pass background=K"
