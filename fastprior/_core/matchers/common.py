"""What several matchers share: grids of points, ignore regions, class sums and the writer."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, divide, greater, lesser, mul, shared
from ..batch import (
    NO_TARGETS,
    TARGET_CORNERS,
    TARGET_DELTAS,
    AssignArgs,
    AssignOutputs,
    GroundTruth,
    PointGrid,
    Predictions,
    RaggedRef,
    part_of,
)
from ..boxes import (
    NO_OFFSET,
    area,
    convert,
    encode,
    four_at,
    overlap_and_union,
    overlap_sides,
    put_four,
)
from ..elementary import LARGEST, bits_of, from_bits
from ..select import ordered
from ..strided import KIND_FLOAT32, box_in, is_finite_box, load_float32, real_at, row_offset
from ..types import BACKGROUND, XYXY, Array, Box, NumPyArray, Real

# Points on grids: which cells lie in a box, without looking at any that do not.

Window = tuple[int, int, int, int]  # top, bottom, left, right; the second of each is past the end


class Level(NamedTuple):
    """The point of a cell is (column + offset) * step_x, (row + offset) * step_y."""

    first: int
    rows: int
    columns: int
    step_y: Real
    step_x: Real
    offset: Real
    side: Real  # the width of its priors


_FIELDS = len(Level._fields)


def level_table(levels: Iterable[Level]) -> NumPyArray:
    """int32, with the floats as their bits."""
    rows = list(levels)
    table = np.empty((len(rows), _FIELDS), np.int32)
    for row, level in zip(table, rows, strict=True):
        row[:3], row[3:].view(np.float32)[:] = level[:3], level[3:]
    return table.ravel()


@shared
def level_at(grid: PointGrid, index: int) -> Level:
    table, at = grid.table, index * _FIELDS
    return Level(
        np.int64(table[at]),  # type: ignore[arg-type]
        np.int64(table[at + 1]),  # type: ignore[arg-type]
        np.int64(table[at + 2]),  # type: ignore[arg-type]
        from_bits(table[at + 3]),
        from_bits(table[at + 4]),
        from_bits(table[at + 5]),
        from_bits(table[at + 6]),
    )


@shared
def level_of(grid: PointGrid, prior: int) -> Level:
    index = 0
    while index + 1 < grid.levels and grid.table[(index + 1) * _FIELDS] <= prior:
        index += 1
    return level_at(grid, index)


@shared
def x_of(level: Level, column: int) -> Real:
    return mul(np.float32(np.int32(column)) + level.offset, level.step_x)


@shared
def y_of(level: Level, row: int) -> Real:
    return mul(np.float32(np.int32(row)) + level.offset, level.step_y)


@shared
def point_of(level: Level, prior: int) -> tuple[Real, Real]:
    cell, columns = np.uint32(prior - level.first), np.uint32(level.columns)
    row = np.uint32(cell // columns)
    return x_of(level, cell - row * columns), y_of(level, row)  # type: ignore[arg-type]


@shared
def centre_of(box: Box) -> tuple[Real, Real]:
    return mul(box[0] + box[2], HALF), mul(box[1] + box[3], HALF)


@shared
def around(x: Real, y: Real, half_width: Real, half_height: Real) -> Box:
    return x - half_width, y - half_height, x + half_width, y + half_height


@shared
def margin(x: Real, y: Real, box: Box) -> Real:
    """The distance from a point to the box's nearest side; negative outside."""
    return lesser(lesser(x - box[0], y - box[1]), lesser(box[2] - x, box[3] - y))


@shared
def _span(
    low: Real, high: Real, gap: Real, step: Real, offset: Real, cells: int
) -> tuple[int, int]:
    """A guess that is a little too wide, narrowed by the very test that it stands for."""
    last = np.float32(np.int32(cells))
    start = int(np.int32(lesser(greater(low / step - offset, ZERO), last)))
    stop = int(np.int32(lesser(greater((high / step - offset) + (ONE + HALF), ZERO), last)))
    while start < stop and not mul(np.float32(np.int32(start)) + offset, step) - low > gap:
        start += 1
    while start < stop and not high - mul(np.float32(np.int32(stop - 1)) + offset, step) > gap:
        stop -= 1
    return start, stop


@shared
def window(level: Level, box: Box, gap: Real) -> Window:
    """Exactly the cells whose point's margin is above `gap`, which is 0 or more."""
    top, bottom = _span(box[1], box[3], gap, level.step_y, level.offset, level.rows)
    left, right = _span(box[0], box[2], gap, level.step_x, level.offset, level.columns)
    return top, bottom, left, right


# mmdetection's IoU, and its ignore regions.

_LEAST_AREA = np.float32(1e-6)


@shared
def floored_iou(a: Box, a_area: Real, b: Box, b_area: Real) -> Real:
    """I / max(A + B - I, 1e-6)"""
    overlap, union = overlap_and_union(a, a_area, b, b_area, NO_OFFSET)
    return divide(overlap, greater(union, _LEAST_AREA))


@shared
def pair_iou(a: Box, b: Box) -> Real:
    return floored_iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET))


@shared
def covers(region: Box, prior: Box, threshold: Real) -> Any:
    """Whether more than that share of the prior lies in the region."""
    width, height = overlap_sides(prior, region, NO_OFFSET)
    return divide(mul(width, height), greater(area(prior, NO_OFFSET), _LEAST_AREA)) > threshold


@shared
def is_in_a_region(regions: RaggedRef, image: int, prior: Box, threshold: Real) -> bool:
    ref, count = part_of(regions, image)
    for row in range(count):
        region = box_in(ref, image, row)
        if is_finite_box(region) and covers(region, prior, threshold):
            return True
    return False


# Sums over the classes of one point.
#
# Terms are added in fixed point. That is exact in any order, so the CPU's vectors and a GPU's
# thread get the same bits.

NAN = np.float32(np.nan)
_UNITS, _UNIT = np.float32(2**30), np.float32(2**-30)


# A sum as four int32 digits of 15 bits: with one int64, the CPU's vectors would be half as long.
Digits = tuple[Any, Any, Any, Any]
_DIGIT, _RUN = 0x7FFF, 1 << 15  # No digit overflows within a run of that many terms.


@shared
def _plus(digits: Digits, term: Real) -> Digits:
    term = lesser(greater(term, ZERO), _UNITS)
    whole = np.int32(term)
    fraction = np.int32(mul(term - np.float32(whole), _UNITS) + HALF)
    return (
        np.int32(digits[0] + (whole >> 15)),
        np.int32(digits[1] + (whole & _DIGIT)),
        np.int32(digits[2] + (fraction >> 15)),
        np.int32(digits[3] + (fraction & _DIGIT)),
    )


def summed(term: Callable[[Real, Real], Real]) -> Callable[[Predictions, int, int, Real], Real]:
    """A function that sums term(score, shift) >= 0.

    It gives NaN if a score is NaN or +inf. A logit of -inf is how a class is masked.
    """

    @shared
    def total(predictions: Predictions, image: int, prior: int, shift: Real) -> Real:
        ref, units, faults = predictions.scores, np.int64(0), False
        start, left, step = row_offset(ref, image, prior), predictions.classes, ref.column_step
        while left > 0:
            digits: Digits = np.int32(0), np.int32(0), np.int32(0), np.int32(0)
            if ref.kind == KIND_FLOAT32 and step == 4:  # This loop vectorises.
                for column in range(min(left, _RUN)):
                    score = load_float32(ref.address + start, 4 * column)
                    digits = _plus(digits, term(score, shift))
                    faults |= not score <= LARGEST
            else:
                for column in range(min(left, _RUN)):
                    score = real_at(ref.address, ref.kind, start + column * step)
                    digits = _plus(digits, term(score, shift))
                    faults |= not score <= LARGEST
            units += (np.int64(digits[0]) << 45) + (np.int64(digits[1]) << 30)
            units += (np.int64(digits[2]) << 15) + np.int64(digits[3])
            start, left = start + _RUN * step, left - _RUN
        return NAN if faults else mul(np.float32(units), _UNIT)

    return total


@shared
def highest_score(predictions: Predictions, image: int, prior: int) -> Real:
    """Compared as integers, since a maximum of floats does not vectorise."""
    ref, best = predictions.scores, np.int32(-(2**31))
    start = row_offset(ref, image, prior)
    if ref.kind == KIND_FLOAT32 and ref.column_step == 4:
        for column in range(predictions.classes):
            score = load_float32(ref.address + start, 4 * column)
            best = max(best, np.int32(ordered(bits_of(score))))
    else:
        for column in range(predictions.classes):
            score = real_at(ref.address, ref.kind, start + column * ref.column_step)
            best = max(best, np.int32(ordered(bits_of(score))))
    return from_bits(ordered(np.int64(best)))  # type: ignore[arg-type]


# The one writer: a match becomes a row of dense or of sparse targets.


@shared
def _target(job: AssignArgs, box: Box, image: int, prior: int) -> Box:
    corners = convert(box, job.out.box_format, XYXY)
    if job.out.coding == TARGET_CORNERS:
        return corners
    own = box_in(part_of(job.priors, image)[0], image, prior)
    if job.out.coding == TARGET_DELTAS:
        return encode(corners, own, job.out.variances)
    level, (x, y) = level_of(job.grid, prior), centre_of(own)
    return (
        (x - corners[0]) / level.step_x,
        (y - corners[1]) / level.step_y,
        (corners[2] - x) / level.step_x,
        (corners[3] - y) / level.step_y,
    )


@shared
def write_row(
    job: AssignArgs,
    gt: GroundTruth,
    image: int,
    prior: int,
    slot: int,
    out: AssignOutputs,
    row: int,
) -> None:
    """All but the quality. `slot` may be BACKGROUND or IGNORED."""
    target = ZERO, ZERO, ZERO, ZERO
    if slot >= 0:
        out.matched[row], out.labels[row] = gt.rows[slot], gt.labels[slot]
        if out.coding != NO_TARGETS:
            target = _target(job, four_at(gt.boxes, slot), image, prior)
    else:
        out.matched[row] = slot
        out.labels[row] = out.background if slot == BACKGROUND else out.ignore
    if out.coding != NO_TARGETS:
        put_four(out.targets, row, target)


@shared
def put_match(
    job: AssignArgs, gt: GroundTruth, image: int, prior: int, slot: int, quality: Real
) -> None:
    """A matcher's last word on a prior, where the dense writer gets no pass of its own."""
    row = image * job.width + prior
    job.out.quality[row] = quality
    if job.dense:
        write_row(job, gt, image, prior, slot, job.out, row)
    else:
        job.out.matched[row] = slot


@shared
def count_matches(job: AssignArgs, image: int, start: int, stop: int) -> int:
    """How many sparse rows a range of an image's priors has."""
    count, base = 0, image * job.width
    for prior in range(start, min(stop, part_of(job.priors, image)[1])):
        count += job.out.matched[base + prior] != BACKGROUND
    return count


@shared
def write_matches(
    job: AssignArgs,
    gt: GroundTruth,
    image: int,
    start: int,
    stop: int,
    priors: Array,
    out: AssignOutputs,
    row: int,
) -> None:
    """The rows that `count_matches` counted, from `row` on."""
    base = image * job.width
    for prior in range(start, min(stop, part_of(job.priors, image)[1])):
        slot = job.out.matched[base + prior]
        if slot != BACKGROUND:
            priors[row], out.quality[row] = prior, job.out.quality[base + prior]
            write_row(job, gt, image, prior, slot, out, row)
            row += 1
