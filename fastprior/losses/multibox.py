"""The loss of SSD."""

import torch
from torch import Tensor

from .._core.types import BACKGROUND
from .._util import checks
from ..targets import SparseTargets, Targets, origin_of
from . import operators
from .operators import constant, tensor
from .terms import dense_part


class MultiBoxLoss(torch.nn.Module):
    """Smooth L1 on the positives, and a softmax loss on them and on the hardest negatives.

    Args:
        negatives: How many of an image's negatives count, for each of its positives.
        background: The background's column of the logits. It is the Assigner's `background`.

    >>> from fastprior import Assigner
    >>> assigner = Assigner([[0, 0, 4, 4], [4, 0, 8, 4]], variances=1)
    >>> targets = assigner([torch.tensor([[1.0, 0, 5, 4]])], [torch.tensor([1])])
    >>> MultiBoxLoss()(torch.zeros(1, 2, 4), torch.zeros(1, 2, 2), targets)  # 1 / 32 and 2 log 2
    tensor([0.0312, 1.3863])
    """

    def __init__(self, negatives: float = 3, *, background: int = 0) -> None:
        super().__init__()
        self.negatives = checks.not_negative("negatives", negatives)
        self.background = checks.count("background", background, 0, 2**31)

    def forward(self, deltas: Tensor, logits: Tensor, targets: Targets | SparseTargets) -> Tensor:
        """The two terms, each divided by the batch's positives, or by 1 if it has none.

        Args:
            deltas: (B, P, 4), or (P, 4) for one image.
            logits: (B, P, C) or (P, C), with a column for the background.
            targets: An Assigner's result, dense or sparse. Its ignored priors are left out.

        Returns:
            (2,) float32: the box and class terms.
        """
        if tensor("logits", logits).ndim not in (2, 3):
            raise ValueError(
                f"logits must have shape (B, P, C) or (P, C); got {tuple(logits.shape)}"
            )
        if not isinstance(targets, (Targets, SparseTargets)):
            raise TypeError(f"targets must be an Assigner's result; got {type(targets).__name__}")
        background = origin_of(targets).background
        # A negative label is no column, and so says nothing of the background's.
        if background is not None and background >= 0 and background != self.background:
            raise ValueError(
                f"the targets were made with background={background}, but the loss has "
                f"background={self.background}. Give the Assigner and the loss the same background"
            )
        parts = [
            dense_part(targets, constant(f"targets.{name}", getattr(targets, name)), logits, blank)
            for name, blank in (("matched", BACKGROUND), ("labels", BACKGROUND), ("deltas", 0))
        ]
        settings = self.negatives, self.background, True
        return operators.multibox_loss(tensor("deltas", deltas), logits, *parts, *settings)[0]

    def extra_repr(self) -> str:
        return f"negatives={self.negatives:g}, background={self.background}"
