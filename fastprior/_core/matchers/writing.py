"""The one writer: a match becomes a row of dense or of sparse targets."""

from ..arithmetic import ZERO, shared
from ..coding import encode
from ..geometry import convert, four_at, put_four
from ..records import BACKGROUND, XYXY, Array, Box, Real
from ..tables import box_in
from .lattice import centre_of, level_of
from .records import CORNERS, DELTAS, NO_TARGETS, Job, Truth, Writer
from .truth import part_of


@shared
def _target(job: Job, box: Box, image: int, prior: int) -> Box:
    corners = convert(box, job.out.box_format, XYXY)
    if job.out.coding == CORNERS:
        return corners
    own = box_in(part_of(job.priors, image)[0], image, prior)
    if job.out.coding == DELTAS:
        return encode(corners, own, job.out.variances)
    level, (x, y) = level_of(job.lattice, prior), centre_of(own)
    return (
        (x - corners[0]) / level.step_x,
        (y - corners[1]) / level.step_y,
        (corners[2] - x) / level.step_x,
        (corners[3] - y) / level.step_y,
    )


@shared
def write_row(
    job: Job, truth: Truth, image: int, prior: int, slot: int, out: Writer, row: int
) -> None:
    """All but the quality. `slot` may be BACKGROUND or IGNORED."""
    target = ZERO, ZERO, ZERO, ZERO
    if slot >= 0:
        out.matched[row], out.labels[row] = truth.rows[slot], truth.labels[slot]
        if out.coding != NO_TARGETS:
            target = _target(job, four_at(truth.boxes, slot), image, prior)
    else:
        out.matched[row] = slot
        out.labels[row] = out.background if slot == BACKGROUND else out.ignore
    if out.coding != NO_TARGETS:
        put_four(out.targets, row, target)


@shared
def put_match(job: Job, truth: Truth, image: int, prior: int, slot: int, quality: Real) -> None:
    """A matcher's last word on a prior, where the dense writer gets no pass of its own."""
    row = image * job.width + prior
    job.out.quality[row] = quality
    if job.dense:
        write_row(job, truth, image, prior, slot, job.out, row)
    else:
        job.out.matched[row] = slot


@shared
def count_matches(job: Job, image: int, start: int, stop: int) -> int:
    """How many sparse rows a range of an image's priors has."""
    count, base = 0, image * job.width
    for prior in range(start, min(stop, part_of(job.priors, image)[1])):
        count += job.out.matched[base + prior] != BACKGROUND
    return count


@shared
def write_matches(
    job: Job, truth: Truth, image: int, start: int, stop: int, priors: Array, out: Writer, row: int
) -> None:
    """The rows that `count_matches` counted, from `row` on."""
    base = image * job.width
    for prior in range(start, min(stop, part_of(job.priors, image)[1])):
        slot = job.out.matched[base + prior]
        if slot != BACKGROUND:
            priors[row], out.quality[row] = prior, job.out.quality[base + prior]
            write_row(job, truth, image, prior, slot, out, row)
            row += 1
