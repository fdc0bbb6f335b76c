"""Single terms, for a loss of your own."""

from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from .._core.types import BACKGROUND, IGNORED
from .._util import checks
from ..targets import Assignment, SparseAssignment, SparseTargets, Targets, origin_of
from . import operators
from .operators import constant, optional, tensor
from .passes import METRICS, class_rule

Result: TypeAlias = Targets | SparseTargets | Assignment | SparseAssignment
_RESULTS = Targets, SparseTargets, Assignment, SparseAssignment


class _Default(int):
    """A number that the caller has not chosen."""


_USUAL_BACKGROUND = _Default(BACKGROUND)


def class_loss(
    logits: Tensor,
    labels: Tensor | Result,
    quality: Tensor | None = None,
    *,
    kind: Literal["bce", "focal", "varifocal"] = "bce",
    alpha: float | None = None,
    gamma: float = 2.0,
    class_weights: Tensor | None = None,
    detach_weight: bool = False,
    background: int = _USUAL_BACKGROUND,
    ignore: int = -2,
    per_image: bool = False,
) -> Tensor:
    """The sum of a sigmoid loss over all logits, without a one-hot tensor.

    Args:
        logits: (B, P, C) or (P, C), with any strides.
        labels: An assigner's whole result, dense or sparse, which says by itself which priors are
            background or ignored. Or (B, P) or (P,) integers: a class counted from 0, `background`
            or `ignore`. Either way, a class is a column of `logits`.
        quality: (B, P) or (P,): the target of each prior's class. None makes it 1, except that the
            varifocal loss takes an assigner's own `quality`.
        kind: Binary cross-entropy, the focal loss or the varifocal loss.
        alpha: The focal loss's weight of positives (0.25), or the varifocal's of negatives (0.75).
        gamma: The exponent of either.
        class_weights: (C,). Each multiplies its whole column.
        detach_weight: Whether the focal weight carries no gradient, as in RT-DETR.
        background: The label of priors whose targets are all 0. Unless you pass it, labels that
            look like an `Assigner`'s, whose background is the first class or the last, are an
            error; or a warning if some are -1, as in a crowded scene.
        ignore: The label of priors that are left out.
        per_image: Whether to return (B,) sums in place of one.

    Returns:
        A float32 sum.

    >>> logits = torch.zeros(1, 3, 2)
    >>> class_loss(logits, torch.tensor([[1, -1, -2]]))  # 4 log 2
    tensor(2.7726)
    """
    if tensor("logits", logits).ndim not in (2, 3):
        raise ValueError(f"logits must have shape (B, P, C) or (P, C); got {tuple(logits.shape)}")
    is_given = background is not _USUAL_BACKGROUND
    if not torch.compiler.is_compiling():  # An operator would answer a wrong type with its schema.
        class_rule(kind, alpha, gamma, detach_weight)
        background, ignore = checks.label("background", background), checks.label("ignore", ignore)
        per_image, detach_weight = checks.flag("per_image", per_image), bool(detach_weight)
    if isinstance(labels, _RESULTS):
        if quality is None and kind == "varifocal" and hasattr(labels, "quality"):
            quality = dense_part(labels, labels.quality, logits, 0)
        matched = tensor("labels.matched", labels.matched)
        # A box's own negative label must not pass for the background's.
        named = torch.where(matched < 0, matched, labels.labels + IGNORED * (labels.labels < 0))
        labels = dense_part(labels, named, logits, BACKGROUND)
        is_given, background, ignore = True, BACKGROUND, IGNORED
    return operators.class_loss(
        logits,
        constant("labels", labels),
        optional("quality", quality),
        optional("class_weights", class_weights),
        kind,
        alpha,
        gamma,
        detach_weight,
        background if is_given else None,
        ignore,
        per_image,
    )


def iou_loss(
    predicted: Tensor,
    target: Tensor | Assignment | SparseAssignment,
    weight: Tensor | None = None,
    *,
    metric: Literal["iou", "giou", "diou", "ciou"] = "giou",
) -> Tensor:
    """The sum of weight * (1 - metric) over pairs of boxes, as in torchvision's losses.

    Args:
        predicted: (N, 4) or (B, N, 4) corners, with any strides.
        target: Corners, shaped like `predicted`. Or the whole result of an assigner that has
            coding="corners"; then only the priors that have a box count.
        weight: One number or boolean for each pair. The target of a 0 is not read.
        metric: IoU, or its generalised, distance or complete form.

    Returns:
        A float32 sum.

    >>> iou_loss(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[0.0, 0, 2, 1]]))
    tensor(0.5000)
    """
    tensor("predicted", predicted)
    checks.choice("metric", metric, METRICS)
    weight = optional("weight", weight)
    if isinstance(target, _RESULTS):
        if (
            isinstance(target, (Targets, SparseTargets))
            or target.targets is None
            or origin_of(target).coding not in (None, "corners")
        ):
            raise TypeError("target has no corners; it needs an assigner with coding='corners'")
        has_box = dense_part(target, tensor("target.matched", target.matched) >= 0, predicted, 0)
        if weight is None or weight.shape == has_box.shape:  # The operator refuses any other.
            weight = has_box if weight is None else weight.masked_fill(~has_box, 0)
        target = dense_part(target, target.targets, predicted, 0)
    return operators.iou_loss(predicted, constant("target", target), weight, metric)


def dense_part(result: Any, part: Any, predictions: Tensor, background: int) -> Tensor:
    """A part of an assigner's result, with an entry for every prior."""
    if not hasattr(result, "offsets"):
        return part
    shape, images = predictions.shape[:-1], result.offsets.shape[0] - 1
    if images != (shape[0] if len(shape) > 1 else 1):
        raise ValueError(
            f"the targets have {images} images, but the predictions are {predictions.shape}"
        )
    prior, priors = tensor("the targets' prior", result.prior), origin_of(result).priors
    if priors is not None and priors != shape[-1]:
        raise ValueError(
            f"the targets were made for {priors} priors, but the predictions have {shape[-1]}: "
            "are the assigner's priors this model's, at this image size?"
        )
    if priors is None and prior.is_cpu:  # To look at them on a GPU would wait for it.
        prior = operators.priors_within(prior, shape[-1])
    rows = torch.arange(part.shape[0], device=part.device)
    image = torch.searchsorted(result.offsets, rows, right=True) - 1
    dense = part.new_full((images, shape[-1], *part.shape[1:]), background)
    return dense.index_put_((image, prior.long()), part).reshape(*shape, *part.shape[1:])
