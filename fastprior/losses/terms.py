"""Single terms, for a loss of your own."""

from typing import Literal

from torch import Tensor

from . import _operators
from ._arguments import constant, optional, tensor


def class_loss(
    logits: Tensor,
    labels: Tensor,
    quality: Tensor | None = None,
    *,
    kind: Literal["bce", "focal", "varifocal"] = "bce",
    alpha: float | None = None,
    gamma: float = 2.0,
    class_weights: Tensor | None = None,
    detach_weight: bool = False,
    background: int = -1,
    ignore: int = -2,
    per_image: bool = False,
) -> Tensor:
    """The sum of a sigmoid loss over all logits, without a one-hot tensor.

    Args:
        logits: (B, P, C) or (P, C), with any strides.
        labels: (B, P) or (P,) integers: a class counted from 0, `background` or `ignore`.
        quality: The target of each prior's class, shaped like `labels`. None makes it 1.
        kind: Binary cross-entropy, the focal loss or the varifocal loss.
        alpha: The focal loss's weight of positives (0.25), or the varifocal's of negatives (0.75).
        gamma: The exponent of either.
        class_weights: (C,). Each multiplies its whole column.
        detach_weight: Whether the focal weight carries no gradient, as in RT-DETR.
        background: The label of priors whose targets are all 0.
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
    return _operators.class_loss(
        logits,
        constant("labels", labels),
        optional("quality", quality),
        optional("class_weights", class_weights),
        per_image,
        kind,
        alpha,
        gamma,
        detach_weight,
        background,
        ignore,
    )


def iou_loss(
    predicted: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    metric: Literal["iou", "giou", "diou", "ciou"] = "giou",
) -> Tensor:
    """The sum of weight * (1 - metric) over pairs of boxes, as in torchvision's losses.

    Args:
        predicted: (N, 4) or (B, N, 4) corners, with any strides.
        target: Corners, shaped like `predicted`.
        weight: One number or boolean for each pair. The target of a 0 is not read, so a dense
            assignment's `targets` can go in whole.
        metric: IoU, or its generalised, distance or complete form.

    Returns:
        A float32 sum.

    >>> iou_loss(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[0.0, 0, 2, 1]]))
    tensor(0.5000)
    """
    given = tensor("predicted", predicted), constant("target", target), optional("weight", weight)
    return _operators.iou_loss(*given, metric)
