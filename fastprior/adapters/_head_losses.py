"""fastprior's losses in torchvision's RetinaNet and FCOS heads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..losses import class_loss, iou_loss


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


@torch.compiler.disable
def retinanet_class_loss(targets: Any, outputs: Any, matches: Sequence[Tensor]) -> Tensor:
    logits, matched = outputs["cls_logits"], torch.stack(list(matches))
    labels = _labels(targets, matched, _rows(targets, matched))
    sums = class_loss(logits, labels, kind="focal", per_image=True)
    return (sums / (matched >= 0).sum(1).clamp(min=1)).mean()


@torch.compiler.disable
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
        "classification": class_loss(logits, labels, kind="focal"),
        "bbox_regression": iou_loss(predicted, boxes, has_box),
        "bbox_ctrness": class_loss(
            outputs["bbox_ctrness"], torch.where(has_box, 0, -2), centreness
        ),
    }
    count = has_box.sum().clamp(min=1)
    return {name: total / count for name, total in sums.items()}
