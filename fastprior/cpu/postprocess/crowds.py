"""Suppression for an image that keeps very many boxes, through the tree of `nms_by_metric`."""

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, four_at
from ..._core.boxes.metrics import IOU, SHAPE_FIELDS, UNION, Metric, put_shape, shape_of
from ..._core.boxes.records import SuppressArgs
from ..._core.math.arithmetic import ONE, ZERO
from ..._core.math.trigonometry import UPRIGHT
from ..._core.postprocess.decode import add_to_row, candidate, start_row
from ..._core.postprocess.flaws import TRAITS
from ..._core.postprocess.records import Found, PostprocessArgs, level_of
from ..._core.postprocess.scores import group_of, prior_and_column
from ..._core.types import FLOAT32, INT64, NONE, Array
from ..overlaps.suppress import nms_by_metric
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.launch import Kernel, read_only
from .found import buffered, buffers_of, report

_IOU = Metric(IOU, UNION, UPRIGHT, NO_OFFSET, ZERO, ONE)


def suppress_crowds(job: PostprocessArgs, listed: Found, found: Found) -> None:
    """For each image whose count is NONE. `listed` has all candidates, best first."""
    rule = job.suppression
    for image in np.flatnonzero(np.asarray(found.counts)[: job.images] == NONE).tolist():
        count = int(listed.counts[image])
        shapes, (groups, owners) = (
            np.empty(count * SHAPE_FIELDS, FLOAT32),
            np.empty((2, count), INT64),
        )
        _compared_shapes(job, _IOU, listed, image, shapes, groups)
        scores, groups = read_only(np.zeros(count, FLOAT32)), read_only(groups)  # Ties go by row.
        args = SuppressArgs(_IOU, rule.least_iou, shapes, scores, groups, rule.most, owners)
        nms_by_metric(args)
        _add_members(job, listed, image, owners, found)


@Kernel
def _compared_shapes(
    given: PostprocessArgs, metric: Metric, listed: Found, image: int, shapes: Array, groups: Array
) -> None:
    job = buffered(given)
    keys = part(listed.keys, image * job.suppression.candidates)
    for i in range(len(groups)):
        prior, column = prior_and_column(job, keys[i])
        flat(groups)[i] = group = group_of(job, image, prior, column)
        compared = candidate(job, image, level_of(job, prior), prior, group)[1]
        put_shape(flat(shapes), i * SHAPE_FIELDS, 1, shape_of(metric, compared, ZERO))


@Kernel
def _add_members(
    given: PostprocessArgs, listed: Found, image: int, owners: Array, out: Found
) -> None:
    """`owners` has each candidate's row, or its suppressor's. A row's first member is its own."""
    job, found, rule, total = buffered(given), buffers_of(out), given.suppression, 0
    for i in range(len(owners)):
        source, owner = image * rule.candidates + i, flat(owners)[i]
        key, row = flat(listed.keys)[source], image * rule.most + owner
        if owner == total:
            start_row(job, found, row, key)
            total += 1
        elif owner == NONE or not rule.weighted:
            continue
        box = four_at(part(listed.sums, source * listed.sums.shape[1] + 1), 0)
        add_to_row(job, found, row, image, key, box)
    report(
        job,
        found,
        image,
        total,
        flat(listed.keys)[image * rule.candidates],
        new_buffer(2 * TRAITS, np.int64),
    )
