"""A Postprocessor's rotated boxes: as suppression compares them, and on the photo."""

import numpy as np

from ..arithmetic import mul, shared
from ..boxes import put_four
from ..elementary import RADIANS_CW
from ..rotated import EPSILON, Frame, extents, frame_of, probiou
from ..types import Array, Box, Real
from .decode import GAIN, frame_entry, on_photo
from .records import (
    BOX,
    EXTRAS,
    PostprocessArgs,
    Results,
    field,
    level_of,
    numbers_in,
    value_in,
)
from .scores import group_of, prior_and_column

FRAME_FIELDS = len(Frame._fields)


@shared
def _rotated_box(job: PostprocessArgs, image: int, prior: int) -> tuple[Box, Real]:
    """Centre and sides in the input's pixels, and the angle."""
    level, coding = level_of(job, prior), job.coding
    x, y, width, height = numbers_in(field(job, level, BOX), image, prior)
    x, width = mul(x, coding.x_scale), mul(width, coding.width_scale)
    y, height = mul(y, coding.y_scale), mul(height, coding.height_scale)
    return (x, y, width, height), value_in(field(job, level, EXTRAS), image, prior, 0)


@shared
def _frame(x: Real, y: Real, width: Real, height: Real, angle: Real) -> Frame:
    """YOLO26's sides may be negative, and Ultralytics squares them."""
    return frame_of((x, y, abs(width), abs(height)), angle, RADIANS_CW)


@shared
def compared_frame(job: PostprocessArgs, image: int, key: int) -> tuple[Frame, int]:
    """A candidate's, and its group."""
    prior, column = prior_and_column(job, key)
    (x, y, width, height), angle = _rotated_box(job, image, prior)
    group = group_of(job, image, prior, column)
    shift = mul(np.float32(group), job.suppression.class_shift)
    return _frame(x + shift, y + shift, width, height, angle), group


@shared
def put_frame(table: Array, row: int, frame: Frame) -> None:
    at = row * FRAME_FIELDS
    table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4], table[at + 5] = frame


@shared
def frame_at(table: Array, row: int) -> Frame:
    at = row * FRAME_FIELDS
    return Frame(
        table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4], table[at + 5]
    )


@shared
def suppresses(job: PostprocessArgs, better: Frame, frame: Frame) -> bool:
    return bool(probiou(better, frame, EPSILON) >= job.suppression.least_iou)


@shared
def write_rotated(job: PostprocessArgs, image: int, row: int, out: Results, rotated: Array) -> None:
    """Of a row that `write_result` has filled. Its box becomes the hull."""
    (x, y, width, height), angle = _rotated_box(job, image, out.prior[row])
    x, y = on_photo(job, image, 0, x), on_photo(job, image, 1, y)
    width, height = (
        width / frame_entry(job, image, GAIN),
        height / frame_entry(job, image, GAIN + 1),
    )
    rotated[5 * row], rotated[5 * row + 1], rotated[5 * row + 4] = x, y, angle
    rotated[5 * row + 2], rotated[5 * row + 3] = width, height
    frame = _frame(x, y, width, height, angle)
    across, down = extents(frame.half_width, frame.half_height, frame.cos, frame.sin)
    put_four(out.boxes, row, (x - across, y - down, x + across, y + down))
