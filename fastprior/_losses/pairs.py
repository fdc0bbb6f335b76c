"""IoU losses of boxes and their targets, row by row."""

from typing import Any, NamedTuple

from .._backends.choose import backend_for
from .._core.boxes import metrics
from .._core.losses.records import PLAIN_SUM, PairArgs
from .._core.losses.sums import WIDTH, parts_of
from .._util import checks
from .call import LossCall

_METRICS = {"iou": metrics.IOU, "giou": metrics.GIOU, "diou": metrics.DIOU, "ciou": metrics.CIOU}


class PairInputs(NamedTuple):
    predicted: Any
    target: Any
    weight: Any


def pair_forward(given: PairInputs, metric: str, out: Any) -> None:
    with backend_for(zip(given._fields, given, strict=True)) as backend:
        call = LossCall(backend)
        job = _read(call, given, metric)
        sums = call.sums(1, 0, parts_of(job.images * job.width, WIDTH))
        backend.kernels.pair_sums(job, sums.rows)
        call.total(PLAIN_SUM, 1, sums, out, out)


def pair_backward(given: PairInputs, metric: str, upstream: Any, out: Any) -> None:
    with backend_for(zip(given._fields, given, strict=True)) as backend:
        call = LossCall(backend)
        job = _read(call, given, metric)
        backend.kernels.pair_gradient(job, call.upstream(upstream), call.reals("out", out))


def _read(call: LossCall, given: PairInputs, metric: str) -> PairArgs:
    code = _METRICS[checks.choice("metric", metric, _METRICS)]
    predicted = call.real_view("predicted", given.predicted)
    shape = predicted.shape
    if len(shape) not in (2, 3) or shape[-1] != 4:
        raise ValueError(f"predicted must have shape (N, 4) or (B, N, 4); got {shape}")
    target = call.shaped(
        "target", call.backend.view("target", given.target), shape, "like predicted"
    )
    weight = call.rows("weight", given.weight, shape[:-1], "one for each box")
    images, width = (1, *shape)[-3:-1]
    return PairArgs(call.matrices(predicted), call.matrices(target), weight, images, width, code)
