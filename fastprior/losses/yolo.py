"""The loss of YOLOv8, YOLO11 and YOLO26."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._util import checks
from .._util.kinds import Size
from ..assign.task_aligned import checked_settings
from ..priors.generators import checked_strides
from ..targets import Assignment
from . import operators
from .operators import batch, tensor


class YoloLoss(torch.nn.Module):
    """Task-aligned assignment, and the box, class and distance terms, in one operator.

    Args:
        strides: Of the head's levels, in the order of its points.
        bins: For each side of a box. With 1, as in YOLO26, the output is the side itself.
        top_k: How many points a box takes.
        final_k: How many of them it keeps, for an end-to-end head. None keeps all.
        alpha: The score's exponent in the assignment.
        beta: The overlap's.
        class_weights: (C,). Each multiplies its whole column of the class term.

    >>> criterion = YoloLoss((8, 16, 32))
    >>> distances, logits = torch.zeros(1, 64, 84), torch.zeros(1, 3, 84)
    >>> boxes, labels = [torch.tensor([[8.0, 8, 56, 56]])], [torch.tensor([2])]
    >>> criterion(distances, logits, boxes, labels, image_size=64).shape
    torch.Size([3])
    """

    def __init__(
        self,
        strides: Iterable[int],
        *,
        bins: int = 16,
        top_k: int = 10,
        final_k: int | None = None,
        alpha: float = 0.5,
        beta: float = 6.0,
        class_weights: Tensor | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.strides, self.bins = checked_strides(strides), checks.count("bins", bins)
        self.top_k, self.final_k, self.alpha, self.beta = checked_settings(
            top_k, final_k, alpha, beta
        )
        weights = None
        if class_weights is not None:
            weights = torch.as_tensor(class_weights, dtype=torch.float32).detach()
            for weight in weights.flatten().tolist():
                checks.not_negative("class_weights", weight)
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(
        self,
        distances: Tensor,
        logits: Tensor,
        boxes: Tensor | Sequence[Tensor],
        labels: Tensor | Sequence[Tensor],
        counts: Tensor | Sequence[int] | None = None,
        *,
        image_size: Size,
    ) -> Tensor:
        """The three terms, unweighted. Multiply each by its weight before you add them up.

        Args:
            distances: (B, 4 * bins, P): the bins of the left, top, right and bottom sides.
            logits: (B, C, P).
            boxes: Corners in pixels: a list with one (N, 4) tensor per image, the rows of all
                images concatenated, or a padded (B, N, 4) tensor. A row without any positive
                number, such as a row of zeros, is padding.
            labels: Classes counted from 0, arranged alike.
            counts: (B,) boxes per image. For a padded tensor it may be a boolean (B, N) mask.
            image_size: The network's input: (height, width), or one number for both.

        Returns:
            (3,) float32: the box, class and distance terms.
        """
        return self.with_assignment(
            distances, logits, boxes, labels, counts, image_size=image_size
        )[0]

    def with_assignment(
        self,
        distances: Tensor,
        logits: Tensor,
        boxes: Tensor | Sequence[Tensor],
        labels: Tensor | Sequence[Tensor],
        counts: Tensor | Sequence[int] | None = None,
        *,
        image_size: Size,
    ) -> tuple[Tensor, Assignment]:
        """As a call, for further terms such as masks' or keypoints'.

        `distances`, `logits`, `boxes`, `labels`, `counts` and `image_size` are as in a call.

        Returns:
            The terms, and an Assignment whose `targets` are corners in pixels. The backward pass
            needs its arrays, so copy any that you would change in place.
        """
        if tensor("logits", logits).ndim != 3:
            raise ValueError(f"logits must have shape (B, C, P); got {tuple(logits.shape)}")
        terms, _, classes, quality, targets, matched = operators.yolo_loss(
            tensor("distances", distances),
            logits,
            self.class_weights,
            *batch(logits, boxes, labels, counts),
            _sides(image_size),
            self.strides,
            [self.bins, self.top_k, self.final_k or self.top_k, self.alpha, self.beta],
        )
        return terms, Assignment(matched, classes, quality, targets)

    def extra_repr(self) -> str:
        return f"{self.strides}, bins={self.bins}, top_k={self.top_k}, final_k={self.final_k}"


def _sides(image_size: Any) -> list[Any]:
    """Under `torch.compile` they may be symbols, which `checks.size` would turn into constants."""
    sides = list(image_size) if checks.is_list(image_size) else [image_size, image_size]
    try:
        height, width = (
            side if isinstance(side, (int, torch.SymInt)) else operator.index(side)
            for side in sides
        )
    except (TypeError, ValueError):
        raise ValueError(f"image_size must be one or two integers; got {image_size!r}") from None
    return [height, width]
