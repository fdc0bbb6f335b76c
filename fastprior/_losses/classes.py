"""Binary cross-entropy, focal and varifocal losses against labels."""

from typing import Any, NamedTuple

import numpy as np

from .._backends.choose import backend_for
from .._core.losses import records
from .._core.losses.records import PLAIN_SUM, ClassArgs, ClassRule, Targets
from .._core.losses.sums import RUN, parts_of
from .._core.strided import NO_REF, NUMBERS, StridedRef
from .._core.types import BACKGROUND, IGNORED, INT64, Array, Shape
from .._util import checks
from ..assign.layout import not_negative
from .call import LossCall

_KINDS = {"bce": records.BCE, "focal": records.FOCAL, "varifocal": records.VARIFOCAL}
_USUAL_ALPHA = {"bce": 0.0, "focal": 0.25, "varifocal": 0.75}
_NO_LABEL = -(2**63)


class ClassInputs(NamedTuple):
    logits: Any
    labels: Any
    quality: Any
    class_weights: Any


def class_rule(kind: str, alpha: float | None, gamma: float, detach_weight: bool) -> ClassRule:
    if checks.choice("kind", kind, _KINDS) == "bce" and (alpha is not None or gamma != 2):
        raise ValueError("alpha and gamma need kind='focal' or kind='varifocal'; kind is 'bce'")
    most = 1 if kind == "focal" else np.inf
    alpha = not_negative("alpha", _USUAL_ALPHA[kind] if alpha is None else alpha, most)
    numbers = np.float32(alpha), np.float32(not_negative("gamma", gamma))
    return ClassRule(_KINDS[kind], *numbers, checks.flag("detach_weight", detach_weight))


def lies_by_class(shape: Shape, strides: Shape) -> bool:
    """Whether one class's logits are nearer each other than one prior's, as in a convolution's."""
    return shape[-1] == 1 or (shape[-2] > 1 and abs(strides[-2]) < abs(strides[-1]))


def class_job(
    logits: StridedRef,
    shape: Shape,
    targets: Targets,
    rule: ClassRule,
    groups: int = 1,
    weights: StridedRef = NO_REF,
    order: StridedRef | None = None,
    reserved: tuple[int, int] = (BACKGROUND, IGNORED),
) -> ClassArgs:
    """`shape` is (B, P, C). The kernels go through the logits in the order of `order`'s memory."""
    by_class = lies_by_class(shape, (order or logits)[3:])
    size = max(shape[0] // max(groups, 1), 1)
    return ClassArgs._make((logits, *shape, by_class, size, targets, *reserved, weights, rule))


def class_parts(job: ClassArgs) -> int:
    """Of one group."""
    return min(job.group_size, job.images) * parts_of(job.width * job.classes, RUN)


def class_forward(
    given: ClassInputs, rule: ClassRule, reserved: tuple[int, int], out: Any, explains: bool = False
) -> None:
    """`out` has one number, or one for each image. `reserved` is background and ignore."""
    with backend_for(zip(given._fields, given, strict=True)) as backend:
        call = LossCall(backend)
        groups = call.flat(out).size
        job, labels = _read(call, given, rule, reserved, groups, None)
        sums = call.sums(groups, class_parts(job), 0)
        backend.kernels.class_sums(job, sums.classes)
        call.total(PLAIN_SUM, groups, sums, out, out)
        if call.has_nan(out, explains):
            _refuse_labels(backend.download(labels), job)


def class_backward(
    given: ClassInputs, rule: ClassRule, reserved: tuple[int, int], upstream: Any, out: Any
) -> None:
    """`out` is contiguous, or the transpose of its last two axes is."""
    with backend_for(zip(given._fields, given, strict=True)) as backend:
        call = LossCall(backend)
        gradient, groups = call.reals("out", out), backend.view("upstream", upstream).size
        job, _ = _read(call, given, rule, reserved, groups, gradient)
        backend.kernels.class_gradient(job, call.upstream(upstream), gradient)


def _read(
    call: LossCall,
    given: ClassInputs,
    rule: ClassRule,
    reserved: tuple[int, int],
    groups: int,
    order: StridedRef | None,
) -> tuple[ClassArgs, Array]:
    if reserved[0] == reserved[1]:
        raise ValueError(f"background and ignore must differ; both are {reserved[0]}")
    logits, labels = (
        call.real_view("logits", given.logits),
        call.backend.view("labels", given.labels),
    )
    if logits.ndim not in (2, 3):
        raise ValueError(f"logits must have shape (B, P, C) or (P, C); got {logits.shape}")
    why = f"as logits has shape {logits.shape} with the classes last"
    if call.shaped("labels", labels, logits.shape[:-1], why).dtype.kind not in "iu":
        raise TypeError(f"labels must hold integers; got dtype {labels.dtype}")
    numbers = call.ref(call.backend.convert(labels, INT64, _NO_LABEL), NUMBERS, 2 - labels.ndim, 1)
    targets = Targets(
        numbers, call.rows("quality", given.quality, labels.shape, "like labels"), NO_REF
    )
    weights = call.rows("class_weights", given.class_weights, logits.shape[-1:], why)
    shape = (1, *logits.shape)[-3:]
    job = class_job(call.matrices(logits), shape, targets, rule, groups, weights, order, reserved)
    return job, labels


def _refuse_labels(labels: Any, job: ClassArgs) -> None:
    is_class = (labels >= 0) & (labels < job.classes)
    for at in np.argwhere(~(is_class | (labels == job.background) | (labels == job.ignore)))[:1]:
        raise ValueError(
            f"labels{at.tolist()} is {labels[tuple(at)]}, but logits has {job.classes} classes, "
            f"counted from 0, background is {job.background} and ignore is {job.ignore}"
        )
