"""Views of photos: where a 2 x 3 matrix takes their boxes, and how an Augmenter draws one.

All arithmetic is float64, and a box is rounded once. Coordinates count pixel edges.
"""

from typing import Any, NamedTuple

import numpy as np

from .arithmetic import HALF, ONE, ZERO, greater, lesser, mul, rounded, row_wise, shared
from .batch import GroundTruth
from .boxes import NO_OFFSET, area, four_at, overlap_and_union, put_four
from .elementary import DEGREES_CW, cos_sin
from .types import Box, Doubles, Float, Floats, Int64s, Real, Reals


class Views(NamedTuple):
    """The arrays are flat."""

    matrices: Doubles
    source: Int64s  # each view's image. If it is empty, view v shows image v.
    windows: Doubles  # a box for each view, or one for all
    by_centre: bool
    min_visible: Float
    min_side: Float
    x_unit: float  # what the results are divided by
    y_unit: float
    padded_to: int  # rows of an image in the user's array, or 0 if the images follow each other


class Moved(NamedTuple):
    """Flat buffers for the results. `labels` may be empty."""

    boxes: Reals
    counts: Int64s
    rows: Int64s
    visible: Floats
    labels: Int64s


@shared
def _wide_box(gt: GroundTruth, slot: int) -> Box:
    x1, y1, x2, y2 = four_at(gt.boxes, slot)
    return np.float64(x1), np.float64(y1), np.float64(x2), np.float64(y2)


@shared
def _has_area(box: Box) -> Any:
    return (box[0] < box[2]) & (box[1] < box[3])


@shared
def _extent(matrices: Doubles, at: int, box: Box) -> tuple[Real, Real]:
    """The least and the greatest value that one row of a matrix gives the box's corners."""
    left, right = mul(matrices[at], box[0]), mul(matrices[at], box[2])
    top, bottom = mul(matrices[at + 1], box[1]), mul(matrices[at + 1], box[3])
    return (
        (lesser(left, right) + lesser(top, bottom)) + matrices[at + 2],
        (greater(left, right) + greater(top, bottom)) + matrices[at + 2],
    )


@shared
def _moved(views: Views, gt: GroundTruth, view: int, slot: int) -> tuple[Box, Real, Any]:
    """The box in the view, its visible share, and whether it is kept."""
    box, like = _wide_box(gt, slot), gt.boxes[0]
    x1, x2 = _extent(views.matrices, 6 * view, box)
    y1, y2 = _extent(views.matrices, 6 * view + 3, box)
    left, top, right, bottom = four_at(views.windows, view if views.windows.size > 4 else 0)
    seen = greater(x1, left), greater(y1, top), lesser(x2, right), lesser(y2, bottom)
    result = (
        rounded(seen[0] / views.x_unit, like),
        rounded(seen[1] / views.y_unit, like),
        rounded(seen[2] / views.x_unit, like),
        rounded(seen[3] / views.y_unit, like),
    )
    # In float32, so that rounding on the way cannot fail a box that just reaches a minimum.
    visible = np.float32(area(seen, NO_OFFSET) / area((x1, y1, x2, y2), NO_OFFSET))
    side = np.float32(lesser(seen[2] - seen[0], seen[3] - seen[1]))
    is_kept = _has_area(box) & _has_area(result)
    is_kept &= (visible >= views.min_visible) & (side >= views.min_side)
    if views.by_centre:  # Of two windows that touch, exactly one has a centre on their border.
        x, y = mul(x1 + x2, HALF), mul(y1 + y2, HALF)
        is_kept &= (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return result, visible, is_kept


@shared
def _image_of(views: Views, view: int) -> int:
    return int(views.source[view]) if len(views.source) else view


@row_wise
def count_boxes(view: int, views: Views, gt: GroundTruth, tally: Int64s) -> None:
    """`tally` has the batch's report, then each view's count, and then whether its photo has a
    stray box. So one read brings all."""
    image, count = _image_of(views, view), 0
    for slot in range(gt.starts[image], gt.stops[image]):
        count += 1 if _moved(views, gt, view, slot)[2] else 0
    tally[1 + view] = count


@row_wise
def write_boxes(view: int, views: Views, gt: GroundTruth, offsets: Int64s, out: Moved) -> None:
    image, row = _image_of(views, view), offsets[view]
    out.counts[view] = offsets[view + 1] - row
    for slot in range(gt.starts[image], gt.stops[image]):
        box, visible, is_kept = _moved(views, gt, view, slot)
        if is_kept:
            put_four(out.boxes, row, box)
            # No row of the batch was skipped, so without padding a slot is a row.
            out.rows[row] = image * views.padded_to + gt.rows[slot] if views.padded_to else slot
            out.visible[row] = visible
            if len(out.labels):
                out.labels[row] = gt.labels[slot]
            row += 1


# The augmentation of SSD (Liu et al., 2016), with torchvision's distributions.
#
# Each draw has a fixed number, and is a hash of that and the image's seed. So a draw that cannot
# matter need not be made.

_ZOOM, _PLACE, _FLIP, _FIRST_ROUND = range(4)  # the numbers of the draws
_ROUNDS, _TRIES = 32, 40
_LEAST_SHARE = 0.3  # of a side of the canvas, for a crop's
_GOLDEN, _FIRST_MIX, _SECOND_MIX = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_FRACTION = np.float64(2.0**-32)


class Recipe(NamedTuple):
    min_ious: Doubles
    least_zoom: float
    most_zoom: float
    flip: float
    degrees: float
    width: float  # of the network's input
    height: float


@shared
def _hashed(key: Any, nth: int) -> Any:
    """The n-th number of SplitMix64 (Steele et al., 2014), from a uint64 key."""
    bits = key + np.uint64(nth + 1) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return bits ^ (bits >> np.uint64(31))


@shared
def _draw(key: Any, nth: int) -> tuple[Real, Real]:
    """Two uniform numbers from 0 to below 1."""
    bits = _hashed(key, nth)
    high, low = np.int64(bits >> np.uint64(32)), np.int64(bits & np.uint64(0xFFFF_FFFF))
    return mul(np.float64(high), _FRACTION), mul(np.float64(low), _FRACTION)


@shared
def _between(low: Real, high: Real, share: Real) -> Real:
    return low + mul(high - low, share)


@shared
def _whole(length: Real, share: Real) -> Real:
    """That share of a length, rounded down to whole pixels."""
    return np.float64(np.int64(mul(length, share)))


@shared
def _canvas(recipe: Recipe, key: Any, width: Real, height: Real) -> Box:
    """In the photo's coordinates."""
    coin, share = _draw(key, _ZOOM)
    zoom = _between(recipe.least_zoom, recipe.most_zoom, share) if coin < HALF else np.float64(1)
    wide, high, (across, down) = _whole(width, zoom), _whole(height, zoom), _draw(key, _PLACE)
    left, top = _whole(wide - width, across), _whole(high - height, down)
    return -left, -top, wide - left, high - top


@shared
def _suits(gt: GroundTruth, image: int, crop: Box, min_iou: Real) -> bool:
    """Whether some box has its centre strictly inside, and that IoU or more."""
    crop_area = area(crop, NO_OFFSET)
    for slot in range(gt.starts[image], gt.stops[image]):
        box = _wide_box(gt, slot)
        x, y = mul(box[0] + box[2], HALF), mul(box[1] + box[3], HALF)
        overlap, union = overlap_and_union(box, area(box, NO_OFFSET), crop, crop_area, NO_OFFSET)
        is_inside = (crop[0] < x) & (x < crop[2]) & (crop[1] < y) & (y < crop[3])
        if is_inside & (overlap > ZERO) & (overlap >= mul(min_iou, union)):
            return True
    return False


@shared
def _crop(recipe: Recipe, key: Any, gt: GroundTruth, image: int, canvas: Box) -> Box:
    """The whole canvas, if no round finds a crop."""
    wide, high, largest = canvas[2] - canvas[0], canvas[3] - canvas[1], np.float64(0)
    for slot in range(gt.starts[image], gt.stops[image]):
        largest = greater(area(_wide_box(gt, slot), NO_OFFSET), largest)
    least_area = mul(_whole(wide, _LEAST_SHARE), _whole(high, _LEAST_SHARE))
    for nth_round in range(_ROUNDS if largest > ZERO else 0):
        first = _FIRST_ROUND + nth_round * (1 + 2 * _TRIES)
        option = np.int64(mul(_draw(key, first)[0], np.float64(len(recipe.min_ious))))
        min_iou = recipe.min_ious[option]
        if min_iou >= ONE:
            break
        # An IoU is at most the box's area over the crop's. That rules out most rounds and tries.
        for nth in range(_TRIES if mul(min_iou, least_area) <= largest else 0):
            across, down = _draw(key, first + 1 + 2 * nth)
            width = _whole(wide, _between(_LEAST_SHARE, 1.0, across))
            height = _whole(high, _between(_LEAST_SHARE, 1.0, down))
            is_shapely = (width <= height + height) & (height <= width + width)
            if is_shapely & (mul(min_iou, mul(width, height)) <= largest):
                across, down = _draw(key, first + 2 + 2 * nth)
                left = canvas[0] + _whole(wide - width, across)
                top = canvas[1] + _whole(high - height, down)
                crop = left, top, left + width, top + height
                if _suits(gt, image, crop, min_iou):
                    return crop
    return canvas


@shared
def _put_row(
    matrices: Doubles, warps: Doubles, at: int, a: Real, b: Real, crop: Box, side: Real
) -> None:
    """Of a matrix that takes the crop's centre to the middle of the input's side."""
    shift = mul(side - (mul(a, crop[0] + crop[2]) + mul(b, crop[1] + crop[3])), HALF)
    a, b = a + ZERO, b + ZERO  # No -0.0 is printed then.
    matrices[at], matrices[at + 1], matrices[at + 2] = a, b, shift
    # Counted by centres, a point lies half a pixel earlier, in the photo and in the input.
    warps[at], warps[at + 1], warps[at + 2] = a, b, shift + mul((a + b) - ONE, HALF)


@row_wise
def draw_view(
    image: int,
    recipe: Recipe,
    photos: Int64s,
    warps: Doubles,
    views: Views,
    gt: GroundTruth,
    tally: Int64s,
) -> None:
    """Write an image's matrices, and count its boxes. `photos` has its height, width and seed."""
    key = _hashed(np.int64(photos[3 * image + 2]).view(np.uint64), 0)
    height, width = np.float64(photos[3 * image]), np.float64(photos[3 * image + 1])
    for slot in range(gt.starts[image], gt.stops[image]):
        x1, y1, x2, y2 = _wide_box(gt, slot)
        if _has_area((x1, y1, x2, y2)) & ((x1 >= width) | (y1 >= height) | (x2 <= 0) | (y2 <= 0)):
            tally[1 + len(tally) // 2 + image] = 1
            gt.boxes[4 * slot + 2] = gt.boxes[4 * slot]  # No view keeps a flat box.
    canvas = _canvas(recipe, key, width, height)
    crop = _crop(recipe, key, gt, image, canvas)
    coin, share = _draw(key, _FLIP)
    sign = -ONE if coin < recipe.flip else ONE
    cosine, sine = cos_sin(_between(-recipe.degrees, recipe.degrees, share), DEGREES_CW)
    x_scale, y_scale = recipe.width / (crop[2] - crop[0]), recipe.height / (crop[3] - crop[1])
    a, b = mul(x_scale, mul(cosine, sign)), -mul(x_scale, sine)
    _put_row(views.matrices, warps, 6 * image, a, b, crop, recipe.width)
    a, b = mul(y_scale, mul(sine, sign)), mul(y_scale, cosine)
    _put_row(views.matrices, warps, 6 * image + 3, a, b, crop, recipe.height)
    count_boxes(image, views, gt, tally)
