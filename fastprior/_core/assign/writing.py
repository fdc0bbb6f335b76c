"""The one writer: a match becomes a row of dense or of sparse targets."""

from ..boxes.coding import encode
from ..boxes.geometry import convert, four_at, put_four
from ..math.arithmetic import ZERO, shared
from ..strided import box_in
from ..types import BACKGROUND, XYXY, Array, Box, Real
from .ground_truth import part_of
from .point_grid import centre_of, level_of
from .records import (
    NO_TARGETS,
    TARGET_CORNERS,
    TARGET_DELTAS,
    AssignArgs,
    AssignOutputs,
    GroundTruth,
)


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
