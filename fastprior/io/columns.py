"""Whole columns of boxes and classes, whatever they were read from: their meaning and checks."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import numpy as np

from .._core.boxes import COORDINATE_LIMIT, is_valid_box
from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import BoxFormat, Units
from .options import ClassNames

MOST_CLASSES = 100_000  # that have no names
FIRST_PIXEL = 1.5  # Fractions of the image stay below this, though they cross its border.
_SAMPLE = 20_000  # boxes by which a format is judged
_LARGEST = 4  # No sound box is so many times as large as its image.
_BORDER = 0.02  # Sound boxes reach this share of the image's side past it, and a pixel more.


class Classes(NamedTuple):
    """A column of classes: box i has the class values[codes[i]], a name or an id."""

    values: list[Any]
    codes: NumPyArray


class Columns(NamedTuple):
    """Boxes by image, as arrays or a table gave them."""

    boxes: NumPyArray
    classes: Classes
    counts: NumPyArray
    image_ids: NumPyArray
    image_sizes: NumPyArray
    box_format: str
    units: str
    # The rest is known only of tables.
    image_names: tuple[str, ...] = ()
    class_names: ClassNames | None = None
    skipped: Mapping[str, int] = {}
    box_field: str = "boxes"
    class_field: str = "labels"
    is_ours: bool = False  # `to_arrow` wrote its format, which is then in no doubt.


def whole_number(value: Any) -> int | None:
    """7, 7.0 and "7" are one id."""
    try:
        return int(value) if type(value) is int else checks.integer("", float(value))
    except (TypeError, ValueError):
        return None


def labelled(
    field: str, classes: Classes, given: ClassNames | None, own: ClassNames | None = None
) -> tuple[NumPyArray, tuple[str, ...]]:
    """Labels from 1, and their names. `own` are the names that the data set has for its ids.

    Given names that share any with those reorder the classes. Otherwise they name the ids.
    """
    values = [value.strip() if isinstance(value, str) else value for value in classes.values]
    ids = [whole_number(value) for value in values]
    known = set((given or own or {}).values())
    if all(isinstance(value, str) for value in values) and (None in ids or known >= {*values}):
        order = tuple((given or own or dict(enumerate(sorted(set(values))))).values())
        labels = _labels_by_name(values, order)
    elif None in ids:
        wrong = values[ids.index(None)]
        raise ValueError(f"{field} must be class names or whole ids; got {wrong!r}")
    elif given and own and {*map(str.casefold, known)} & {*map(str.casefold, own.values())}:
        order, listed = tuple(given.values()), tuple(own.values())
        names = [listed[label - 1] for label in _labels_by_id(field, ids, own)]
        labels = _labels_by_name(names, order)
    else:
        by_id = given or own or _unnamed(field, ids)
        order, labels = tuple(by_id.values()), _labels_by_id(field, ids, by_id)
    return np.array(labels, np.int64)[classes.codes], order


def _unnamed(field: str, ids: list[Any]) -> ClassNames:
    """Every id up to the highest is a class, so that the parts of a data set agree."""
    if not 0 <= min(ids) <= max(ids) < MOST_CLASSES:
        raise ValueError(
            f"{field} has ids from {min(ids)} to {max(ids)}, and without class_names they must be "
            f"from 0 to {MOST_CLASSES - 1:,}; pass class_names as a dict of ids and names"
        )
    return {key: str(key) for key in range(max(ids) + 1)}


def _labels_by_name(names: list[str], order: tuple[str, ...]) -> list[int]:
    labels = {name: label for label, name in enumerate(order, 1)}
    if missing := [name for name in names if name not in labels]:
        raise ValueError(f"class {missing[0]!r} is not in class_names")
    return [labels[name] for name in names]


def _labels_by_id(field: str, ids: list[Any], names: ClassNames) -> list[int]:
    labels = {key: label for label, key in enumerate(names, 1)}
    if missing := [key for key in ids if key not in labels]:
        raise ValueError(
            f"{field} has the id {missing[0]}, which has no name: class_names has ids from "
            f"{min(names)} to {max(names)}. Id k is class_names[k], so for other ids pass a dict"
        )
    return [labels[key] for key in ids]


def by_image(images: NumPyArray, count: int) -> tuple[NumPyArray | slice, NumPyArray]:
    """What sorts boxes by their images' positions, stably; and the boxes per image."""
    counts = np.bincount(images, minlength=count).astype(np.int64)
    if (images[1:] >= images[:-1]).all():
        return slice(None), counts
    # With the row in each key, the sort need not be stable, and is several times as quick.
    keys = np.sort(images.astype(np.int64) << 32 | np.arange(len(images)))
    return keys & 0xFFFF_FFFF, counts


def sides_for(sizes: NumPyArray, counts: NumPyArray) -> NumPyArray:
    """(B, 2) values down and across, as (N, 4) that line up with the images' boxes."""
    return np.repeat(sizes[:, [1, 0, 1, 0]].astype(float, order="C"), counts, axis=0)


def invalid_rows(boxes: NumPyArray) -> NumPyArray:
    """Those that an Assigner would refuse."""
    lowest, highest = boxes.min(initial=0), boxes.max(initial=0)
    if lowest >= -COORDINATE_LIMIT and highest <= COORDINATE_LIMIT:  # That spares eight passes.
        return np.flatnonzero((boxes[:, 0] >= boxes[:, 2]) | (boxes[:, 1] >= boxes[:, 3]))
    return np.flatnonzero(~is_valid_box(tuple(boxes.T)))


def images_in_fractions(
    boxes: NumPyArray, counts: NumPyArray, sizes: NumPyArray
) -> tuple[NumPyArray, NumPyArray]:
    """The images whose boxes are fractions and not pixels; and if there are any, the others.

    Every box of such an image lies within its first pixel. One box alone, beside images in pixels,
    may be a stray click.
    """
    nothing = np.empty(0, np.int64)
    rows = np.flatnonzero(_all_four(boxes <= FIRST_PIXEL))
    rows = rows[_all_four(boxes[rows] >= -FIRST_PIXEL)]
    if not len(rows):
        return nothing, nothing
    images, usable = np.repeat(np.arange(len(counts)), counts), np.ones(len(boxes), bool)
    usable[invalid_rows(boxes)] = False
    not_whole = rows[usable[rows] & ~_all_four(boxes[rows] == np.round(boxes[rows]))]
    usable[rows] = False
    in_pixels, owners = np.bincount(images[usable], minlength=len(counts)) > 0, images[not_whole]
    owners = owners[~in_pixels[owners] & (sizes[owners] > 2).all(axis=1)]
    if len(owners) <= in_pixels.any():
        return nothing, nothing
    return np.unique(owners), np.flatnonzero(in_pixels)


def _all_four(flags: NumPyArray) -> NumPyArray:
    """`all(axis=1)` of (N, 4), in a tenth of its time."""
    return np.asarray(np.ascontiguousarray(flags).view(np.int32)[:, 0] == 0x01010101)


def corners_of(boxes: NumPyArray, box_format: BoxFormat) -> NumPyArray:
    """A new float64 array."""
    corners = np.array(boxes, float, order="C")
    with np.errstate(all="ignore"):  # Boxes that are not finite are left out later.
        for start, side in (corners[:, 0::2].T, corners[:, 1::2].T):
            if box_format == "cxcywh":
                start[:], side[:] = start - side / 2, start + side / 2
            elif box_format == "xywh":
                side += start
    return corners


def corners_in_pixels(
    boxes: NumPyArray, counts: NumPyArray, sizes: NumPyArray, box_format: BoxFormat, units: Units
) -> NumPyArray:
    corners = corners_of(boxes, box_format)
    if units == "fractions":
        corners *= sides_for(sizes, counts)
    return corners


class _Fit(NamedTuple):
    """How many of a sample's boxes are amiss under one format and units."""

    absurd: int  # inverted, within the first pixel, or with their centre outside the image
    misfits: int  # absurd, or reaching well past the border
    each_way: int  # the fewer of the misfits across and the misfits down


def _fit(boxes: NumPyArray, sizes: NumPyArray, box_format: BoxFormat, units: Units) -> _Fit:
    corners = corners_in_pixels(boxes, np.ones(len(boxes), int), sizes, box_format, units)
    low, high, sides = corners[:, :2], corners[:, 2:], sizes[:, ::-1]
    is_tiny = (high <= FIRST_PIXEL).all(axis=1) & (sides > 2).all(axis=1)
    is_far = (low + high < 0) | (low + high > 2 * sides) | (high - low > _LARGEST * sides)
    absurd = is_tiny | (is_far | (high < low)).any(axis=1)
    slack = _BORDER * sides + 1
    misfits = np.expand_dims(absurd, 1) | (low < -slack) | (high > sides + slack)
    return _Fit(int(absurd.sum()), int(misfits.any(axis=1).sum()), int(misfits.sum(axis=0).min()))


def check_format(
    field: str,
    boxes: NumPyArray,
    counts: NumPyArray,
    sizes: NumPyArray,
    box_format: BoxFormat,
    units: Units,
) -> None:
    """Refuse a format and units under which most boxes are absurd.

    Centres taken for corners, and the like, only push many boxes over the border. Real boxes may
    cross it too, so that is refused only if they do so both across and down, and another format
    keeps them all inside.
    """
    rows = np.arange(0, len(boxes), len(boxes) // _SAMPLE + 1)
    rows = rows[_all_four(np.abs(boxes[rows]) <= COORDINATE_LIMIT)]
    sample, own_sizes = boxes[rows], sizes[np.searchsorted(np.cumsum(counts), rows, "right")]
    fit = _fit(sample, own_sizes, box_format, units)
    is_absurd = 2 * fit.absurd > len(rows)
    is_doubtful = fit.misfits >= min(max(3, len(rows) // 2 + 1), max(10, len(rows) // 8))
    if not (is_absurd or (is_doubtful and 4 * fit.each_way > fit.misfits)):
        return
    readings = itertools.product(get_args(Units), get_args(BoxFormat))
    others = {(form, unit): _fit(sample, own_sizes, form, unit).misfits for unit, form in readings}
    least = min(others.values())
    likely = [reading for reading, misfits in others.items() if misfits == least]
    likely = [reading for reading in likely if reading[0] == box_format] or likely
    cure = "check the numbers, and that the image sizes are height and then width"
    if least <= fit.misfits // (4 if is_absurd else 20):
        cure = "they look like " + " or ".join(
            f"box_format={form!r}, units={unit!r}" for form, unit in likely
        )
        cure += ". If they do cross the border, pass them as xyxy" * (not fit.absurd)
    elif not is_absurd:
        return
    raise ValueError(
        f"{field}: read as {box_format} in {units}, {fit.misfits / len(rows):.0%} of the boxes are "
        f"inverted, smaller than a pixel or past their image's border; {cure}"
    )


def check_one_unit(
    field: str, corners: NumPyArray, counts: NumPyArray, sizes: NumPyArray, units: Units
) -> None:
    """Refuse a few images in other units than the rest. The `corners` have been made pixels."""
    if units == "pixels":
        odd = images_in_fractions(corners, counts, sizes)[0]
    else:
        sides = (corners[:, 2:] - corners[:, :2]) / sides_for(sizes, counts)[:, :2]
        is_far = np.isfinite(sides) & (sides > _LARGEST)
        is_far = is_far[:, 0] & is_far[:, 1]
        odd = np.searchsorted(np.cumsum(counts), np.flatnonzero(is_far), side="right")
    if len(odd):
        found = "fractions of the image" if units == "pixels" else "pixels"
        raise ValueError(f"{field} must be {units}, but those of image {odd[0]} are {found}")


# The upright box around a rotated one.

Corners = tuple[float, float, float, float]


def cvat_angle(attribute: Any) -> float:
    """CVAT's `rotation`, in radians. A user's own attribute of that name may hold words."""
    try:
        degrees = float(str(attribute))
    except ValueError:
        return 0.0
    return math.radians(degrees) if math.isfinite(degrees) else 0.0


def rotated_hull(corners: Corners, angle: float) -> Corners:
    """Of a box turned about its centre. An invalid box stays as it is, so that nothing mends it."""
    x1, y1, x2, y2 = corners
    if not (angle and x2 > x1 and y2 > y1):
        return corners
    # Rounded, so that a quarter turn is exact.
    cos, sin = (abs(round(turn(angle), 12)) for turn in (math.cos, math.sin))
    x, y, width, height = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return x - across, y - down, x + across, y + down
