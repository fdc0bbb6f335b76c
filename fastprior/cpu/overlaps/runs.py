"""One shape against a run of others, which lie field by field so that the metric vectorises."""

from ..._core.boxes import metrics
from ..._core.boxes.metrics import SHAPE_FIELDS, Metric, Shape, put_shape, row_shape, shape_at
from ..._core.types import LANES, Array
from ..runtime.compile import allocator, helper

RUN = 512
STEP = RUN + LANES  # The padding keeps the fields out of each other's cache sets.
RUN_SIZE = SHAPE_FIELDS * STEP
_VECTOR = 8


@helper
def _loop(formula: int, metric: Metric, shape: Shape, run: Array, count: int, out: Array) -> None:
    for i in range(count):
        out[i] = metrics.overlap(formula, metric, shape, shape_at(run, i, STEP))


@allocator
def overlaps(metric: Metric, shape: Shape, run: Array, count: int, out: Array) -> None:
    if metric.formula == metrics.IOU:
        _loop(metrics.IOU, metric, shape, run, count, out)
    elif metric.formula == metrics.GIOU:
        _loop(metrics.GIOU, metric, shape, run, count, out)
    elif metric.formula == metrics.DIOU:
        _loop(metrics.DIOU, metric, shape, run, count, out)
    elif metric.formula == metrics.CIOU:
        _loop(metrics.CIOU, metric, shape, run, count, out)
    elif metric.formula == metrics.ROTATED_IOU:
        _loop(metrics.ROTATED_IOU, metric, shape, run, count, out)
    else:
        _loop(metrics.PROBIOU, metric, shape, run, count, out)


@helper
def listed_overlaps(
    metric: Metric, shape: Shape, table: Array, rows: Array, count: int, run: Array, out: Array
) -> None:
    """With `count` rows of a table, up to RUN. The last vector is padded with what lies there."""
    for i in range(count):
        put_shape(run, i, STEP, row_shape(table, rows[i]))
    if count:
        overlaps(metric, shape, run, (count + _VECTOR - 1) & -_VECTOR, out)
