"""Task-aligned assignment for Ultralytics' YOLO models."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import ultralytics
from ultralytics.utils import tal

from ..assign import task_aligned
from ..assign.call import allowing_flat_boxes
from ..priors.points import point_grid
from ._swapping import Undo, warn_if_untested

__all__ = ["TaskAlignedAssigner", "install"]

_TESTED = "8.4.190"
_EPS = 1e-9
_SETTINGS = ("topk", "num_classes", "alpha", "beta", "stride", "eps", "topk2")


class TaskAlignedAssigner(torch.nn.Module):
    """Takes the arguments of Ultralytics' class of this name, and returns the same five tensors."""

    def __init__(
        self,
        topk: int = 13,
        num_classes: int = 80,
        alpha: float = 1.0,
        beta: float = 6.0,
        stride: Sequence[float] | None = None,
        eps: float = _EPS,
        topk2: int | None = None,
    ) -> None:
        super().__init__()
        if eps != _EPS:
            raise ValueError(f"eps must be {_EPS}; got {eps!r}")
        self.topk, self.topk2, self.num_classes = topk, topk2 or topk, num_classes
        self.alpha, self.beta, self.eps = alpha, beta, eps
        self.stride = list(stride or (8, 16, 32))

    def forward(
        self,
        pd_scores: torch.Tensor,
        pd_bboxes: torch.Tensor,
        anc_points: torch.Tensor,
        gt_labels: torch.Tensor,
        gt_bboxes: torch.Tensor,
        mask_gt: torch.Tensor,
        **extra: object,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Labels, boxes, one-hot scores, the foreground mask and each point's box.

        Background points carry the first box, with a score of 0.
        """
        if not gt_bboxes.shape[1]:
            index = torch.zeros(pd_scores.shape[:2], dtype=torch.int64, device=pd_scores.device)
            empty = torch.zeros_like(pd_bboxes), torch.zeros_like(pd_scores)
            return index + self.num_classes, *empty, index.bool(), index
        # The last point is the centre of the coarsest level's last cell.
        x, y = anc_points[-1].tolist()
        coarsest = self.stride[-1]
        size = int((y // coarsest + 1) * coarsest), int((x // coarsest + 1) * coarsest)
        assigner = _assigner(size, tuple(self.stride), self.topk, self.topk2, self.alpha, self.beta)
        labels, present = gt_labels[..., 0], mask_gt[..., 0].bool()
        found = assigner(gt_bboxes, labels, present, scores=pd_scores, predicted=pd_bboxes)
        index = found.matched.clamp(min=0).long()
        labels = labels.long().clamp(0, pd_scores.shape[2] - 1).gather(1, index)
        boxes = gt_bboxes.gather(1, index[..., None].expand(-1, -1, 4))
        scores = torch.zeros(pd_scores.shape, dtype=torch.float32, device=pd_scores.device)
        scores.scatter_(2, labels[..., None], found.quality[..., None])
        return labels, boxes, scores, found.matched >= 0, index


def install(model: Any) -> Callable[[], None]:
    """Make a model's loss use `TaskAlignedAssigner`.

    Args:
        model: A `YOLO`, before its `train`; or the network that a trainer holds. It may detect,
            segment or find poses, but not predict oriented boxes.

    Returns:
        A function that undoes it.
    """
    warn_if_untested(ultralytics, _TESTED)
    undo = Undo()
    if hasattr(model, "add_callback"):
        # `train` builds a new network. By this event its average, which is saved, has been copied.
        def on_train_start(trainer: Any) -> None:
            _install(getattr(trainer.model, "module", trainer.model), undo)

        model.add_callback("on_train_start", on_train_start)
        undo.add(lambda: model.callbacks["on_train_start"].remove(on_train_start))
    elif hasattr(model, "init_criterion"):
        _install(model, undo)
    else:
        raise TypeError(f"model must be a YOLO or its network; got {type(model).__name__}")
    return undo


def _install(network: Any, undo: Undo) -> None:
    # The loss is built at the first step, once the network has its device and its settings.
    if getattr(network, "criterion", None) is not None:
        _swap(network.criterion)
    undo.set(network, "init_criterion", functools.partial(_new_criterion, network))
    undo.add(lambda: _swap_back(getattr(network, "criterion", None)))


def _new_criterion(network: Any) -> Any:
    return _swap(type(network).init_criterion(network))


def _holders(criterion: Any) -> Iterator[Any]:
    """An end-to-end loss holds two losses, each with an assigner."""
    for part in (criterion, *getattr(criterion, "__dict__", {}).values()):
        if hasattr(part, "assigner"):
            yield part


def _swap(criterion: Any) -> Any:
    holders = list(_holders(criterion))
    kinds = {type(holder.assigner) for holder in holders}
    if not kinds or kinds - {tal.TaskAlignedAssigner, TaskAlignedAssigner}:
        found = ", ".join(sorted(kind.__name__ for kind in kinds)) or "no assigner"
        raise ValueError(
            f"the loss must use TaskAlignedAssigner; {type(criterion).__name__} has {found}"
        )
    for holder in holders:
        vars(holder).setdefault("original_assigner", holder.assigner)
        holder.assigner = TaskAlignedAssigner(*(getattr(holder.assigner, n) for n in _SETTINGS))
    return criterion


def _swap_back(criterion: Any) -> None:
    for holder in _holders(criterion):
        holder.assigner = vars(holder).pop("original_assigner", holder.assigner)


@functools.lru_cache(64)  # Multi-scale training goes through some tens of sizes.
def _assigner(
    size: tuple[int, int], strides: Any, top_k: int, final_k: int, alpha: float, beta: float
) -> task_aligned.TaskAlignedAssigner:
    settings: dict[str, Any] = {"top_k": top_k, "final_k": final_k, "alpha": alpha, "beta": beta}
    assigner = task_aligned.TaskAlignedAssigner(
        point_grid(size, strides), invalid="skip", **settings
    )
    return allowing_flat_boxes(assigner)
