"""The loss of DETR and its successors."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .._core.types import CXCYWH
from .._util import checks
from ..assign.base import rule_of
from ..assign.hungarian import HungarianAssigner
from . import operators
from .operators import batch, on_host, optional, tensor
from .passes import class_rule


class SetLoss(torch.nn.Module):
    """Hungarian matching, and the class, L1 and GIoU terms of all decoder layers, in one operator.

    Args:
        kind: The class term: "softmax" as in DETR, where the last column is "no object"; "focal" as
            in Deformable DETR; or "varifocal" as in RT-DETR, whose target is the pair's IoU.
        alpha: The focal loss's weight of positives (0.25), or the varifocal's of negatives (0.75).
        gamma: The exponent of either.
        no_object_weight: The softmax loss's weight of a query without a box.
        assigner: Whose costs the matching has. By default the class, L1 and GIoU costs weigh
            2, 5 and 2, or with a softmax 1, 5 and 2.

    >>> logits, predicted = torch.zeros(6, 1, 10, 3), torch.full((6, 1, 10, 4), 0.5)
    >>> boxes, labels = [torch.tensor([[0.5, 0.5, 0.5, 0.25]])], [torch.tensor([2])]
    >>> SetLoss()(logits, predicted, boxes, labels)[-1]
    tensor([3.8123, 0.2500, 0.5000])
    """

    skips_padding = True  # The adapter turns it off, since transformers counts a row of zeros.

    def __init__(
        self,
        kind: Literal["focal", "varifocal", "softmax"] = "focal",
        *,
        alpha: float | None = None,
        gamma: float = 2.0,
        no_object_weight: float = 0.1,
        assigner: HungarianAssigner | None = None,
    ) -> None:
        super().__init__()
        self.kind = checks.choice("kind", kind, ("focal", "varifocal", "softmax"))
        is_softmax = kind == "softmax"
        if is_softmax and (alpha is not None or gamma != 2):
            raise ValueError("alpha and gamma need kind='focal' or 'varifocal'; kind is 'softmax'")
        if not is_softmax and no_object_weight != 0.1:
            raise ValueError(f"no_object_weight needs kind='softmax'; kind is {kind!r}")
        rule = class_rule("bce" if is_softmax else kind, alpha, gamma, False)
        no_object = checks.not_negative("no_object_weight", no_object_weight)
        self._weights = [float(rule.alpha), float(rule.gamma), no_object]
        if assigner is None and is_softmax:
            assigner = HungarianAssigner(class_cost="softmax", class_weight=1)
        self._assigner = assigner or HungarianAssigner()
        if not isinstance(self._assigner, HungarianAssigner):
            raise TypeError(f"assigner must be a HungarianAssigner; got {type(assigner).__name__}")
        matcher, box_format = rule_of(self._assigner)
        if box_format != CXCYWH:
            raise ValueError("assigner must have box_format='cxcywh', like the loss's boxes")
        self._matcher = [float(field) for field in matcher]

    @property
    def assigner(self) -> HungarianAssigner:
        return self._assigner

    def forward(
        self,
        logits: Tensor,
        predicted: Tensor,
        boxes: Tensor | Sequence[Tensor],
        labels: Tensor | Sequence[Tensor],
        counts: Tensor | Sequence[int] | None = None,
        *,
        matched: Tensor | None = None,
        divisor: Tensor | float | None = None,
    ) -> Tensor:
        """The three terms of each layer, unweighted. Each layer is matched by itself.

        Args:
            logits: (L, B, Q, C), with the layers first; or (B, Q, C) for one layer.
            predicted: (L, B, Q, 4) or (B, Q, 4): centres and sides, in fractions of the image.
            boxes: Centres and sides likewise: a list with one (N, 4) tensor per image, the rows of
                all images concatenated, or a padded (B, N, 4) tensor. A row without any positive
                number, such as a row of zeros, is padding.
            labels: Classes counted from 0, arranged alike.
            counts: (B,) boxes per image. For a padded tensor it may be a boolean (B, N) mask.
            matched: (B, Q) integers in place of the matching, as for denoising: each query's row
                among its image's boxes, or -1.
            divisor: Of the sums, such as the mean number of boxes on all devices. By default it is
                the number of boxes, or with `matched` of matched queries, and at least 1. A softmax
                term is a weighted mean.

        Returns:
            (L, 3) or (3,) float32: the class, L1 and GIoU terms.
        """
        shape = tuple(tensor("logits", logits).shape)
        if len(shape) not in (3, 4):
            raise ValueError(f"logits must have shape (L, B, Q, C) or (B, Q, C); got {shape}")
        if len(shape) == 4 and not shape[0]:
            raise ValueError(f"logits must have at least one layer; got shape {shape}")
        if tuple(tensor("predicted", predicted).shape) != (*shape[:-1], 4):
            got = tuple(predicted.shape)
            raise ValueError(
                f"predicted must have shape {(*shape[:-1], 4)}, like logits; got {got}"
            )
        return operators.set_loss(
            logits.flatten(0, -3),
            predicted.flatten(0, -3),
            *batch(logits, boxes, labels, counts),
            optional("matched", matched),
            on_host("divisor", divisor),
            shape[:-3],
            self.kind,
            self._weights,
            self._matcher,
            self.skips_padding,
        )[0]

    def extra_repr(self) -> str:
        return repr(self.kind)
