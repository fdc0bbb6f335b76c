"""fastprior's losses in torchvision's RetinaNet and FCOS heads, and in its SSD."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..losses import class_loss, iou_loss, operators
from ._swapping import agrees, can_run_on, resident

_ANCHORS = 64  # of the trial: more than an SSD usually takes as hard negatives


class HeadLoss:
    """Stands for a head's `compute_loss`, if that proves to be the stock one."""

    def __init__(self, head: Any, ours: Callable[..., Any]) -> None:
        self.head, self.ours = head, ours
        self._agrees: bool | None = None

    @torch.compiler.disable
    def __call__(self, targets: Any, head_outputs: Any, *matching: Any) -> Any:
        theirs = type(self.head).compute_loss
        logits = head_outputs["cls_logits"]
        if not can_run_on(logits):
            return theirs(self.head, targets, head_outputs, *matching)
        if self._agrees is None:
            losses = (functools.partial(self._terms, loss) for loss in (self.ours, theirs))
            columns = (-4, 1, logits.shape[-1]), (0.2, 1, 4), (-1, 1, 1)
            predictions = [(low, high, (1, _ANCHORS, width)) for low, high, width in columns]
            name = f"torchvision's {type(self.head).__name__}"
            self._agrees = agrees(name, next(losses), next(losses), logits.device, predictions)
        return (self.ours if self._agrees else theirs)(self.head, targets, head_outputs, *matching)

    def _terms(self, loss: Callable[..., Any], *predictions: Tensor) -> Tensor:
        """Of a row of anchors, and a box of the last class that has two of them."""
        device = predictions[0].device
        anchors = resident(tuple((8 * i, 0, 8 * i + 8, 8) for i in range(_ANCHORS)), device)
        target = {
            "boxes": resident(((1, 1, 15, 9),), device),
            "labels": resident((predictions[0].shape[-1] - 1,), device).long(),
        }
        outputs = dict(
            zip(("cls_logits", "bbox_regression", "bbox_ctrness"), predictions, strict=True)
        )
        matches = [resident((0, 0, *[-1] * (_ANCHORS - 2)), device).long()]
        if self.ours is retinanet_class_loss:
            return loss(self.head, [target], outputs, matches)[None]
        named = loss(self.head, [target], outputs, [anchors], matches)
        return torch.stack([named[name] for name in sorted(named)])


def _rows(targets: Any, matched: Tensor) -> Tensor:
    """Each anchor's row among all images' boxes, after a blank row for those without one."""
    counts = torch.tensor([0, *(len(own["labels"]) for own in targets[:-1])], device="cpu")
    starts = (counts.cumsum(0) + 1).to(matched.device, non_blocking=True)
    return (matched + starts[:, None]) * (matched >= 0)


def _gathered(targets: Any, name: str, rows: Tensor) -> Tensor:
    joined = torch.cat([own[name] for own in targets])
    table = torch.cat([joined.new_zeros((1, *joined.shape[1:])), joined])
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _labels(targets: Any, matched: Tensor, rows: Tensor) -> Tensor:
    """-1 and -2 stay. A box's own negative label must not pass for either."""
    labels = _gathered(targets, "labels", rows).long()
    return torch.where(matched < 0, matched, labels - 2 * (labels < 0))


def retinanet_class_loss(
    head: Any, targets: Any, outputs: Any, matches: Sequence[Tensor]
) -> Tensor:
    logits, matched = outputs["cls_logits"], torch.stack(list(matches))
    labels = _labels(targets, matched, _rows(targets, matched))
    sums = class_loss(logits, labels, kind="focal", background=-1, per_image=True)
    return (sums / (matched >= 0).sum(1).clamp(min=1)).mean()


def fcos_losses(
    head: Any, targets: Any, outputs: Any, anchors: Sequence[Tensor], matches: Sequence[Tensor]
) -> dict[str, Tensor]:
    """Each term goes over all anchors. To pick out the positives would wait for a GPU."""
    logits, matched, priors = (
        outputs["cls_logits"],
        torch.stack(list(matches)),
        torch.stack(list(anchors)),
    )
    rows, has_box = _rows(targets, matched), matched >= 0
    boxes, labels = _gathered(targets, "boxes", rows), _labels(targets, matched, rows)
    sides = head.box_coder.encode(priors, boxes)
    ratios = torch.minimum(sides[..., :2], sides[..., 2:]) / torch.maximum(
        sides[..., :2], sides[..., 2:]
    )
    centreness = (ratios[..., 0] * ratios[..., 1]).sqrt()
    predicted = head.box_coder.decode(outputs["bbox_regression"], priors)
    sums = {
        "classification": class_loss(logits, labels, kind="focal", background=-1),
        "bbox_regression": iou_loss(predicted, boxes, has_box),
        "bbox_ctrness": class_loss(
            outputs["bbox_ctrness"], torch.where(has_box, 0, -2), centreness
        ),
    }
    count = has_box.sum().clamp(min=1)
    return {name: total / count for name, total in sums.items()}


def ssd_losses(
    model: Any, targets: Any, outputs: Any, anchors: Sequence[Tensor], matches: Sequence[Tensor]
) -> dict[str, Tensor]:
    """As in torchvision, a box with the label 0 trains its anchors' deltas but not their class."""
    matched = torch.stack(list(matches))
    rows = _rows(targets, matched)
    boxes, labels = _gathered(targets, "boxes", rows), _gathered(targets, "labels", rows).long()
    wanted = model.box_coder.encode_single(boxes.flatten(0, 1), torch.cat(list(anchors)))
    given = (
        outputs["bbox_regression"],
        outputs["cls_logits"],
        matched,
        labels,
        wanted.view_as(boxes),
    )
    box, classes = operators.multibox_loss(*given, float(model.neg_to_pos_ratio), 0, False)[0]
    return {"bbox_regression": box, "classification": classes}
