"""mmdetection's max-IoU, ATSS, SimOTA and soft-label assigners.

Each class takes its original's arguments, so a configuration may name it as its `type`.
"""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import mmdet
import numpy as np
import torch
from mmdet.models.task_modules import assigners
from mmengine.structures import InstanceData

from .._core.types import IGNORED, NumPyArray
from ..assign import atss, max_iou, simota, soft_label
from ..assign.base import BaseAssigner, as_original
from ..priors.generators import one_per_cell
from ..priors.levels import Grid
from ..priors.prior_set import PriorSet
from ..targets import Assignment
from ._swapping import Counted, Installed, check_version, scene

__all__ = [
    "ATSSAssigner",
    "DynamicSoftLabelAssigner",
    "MaxIoUAssigner",
    "SimOTAAssigner",
    "install",
]

_TESTED = "3.3.0"
_MOST_SHAPES = 64


class MaxIoUAssigner(assigners.MaxIoUAssigner, Counted):
    """Without a range of negatives, IoF over the region's area, or jitter of repeated boxes."""

    def check_settings(self) -> None:
        _refuse(
            self,
            neg_iou_thr=not isinstance(self.neg_iou_thr, float),
            ignore_wrt_candidates=self.ignore_iof_thr > 0 and not self.ignore_wrt_candidates,
            perm_repeat_gt_cfg=self.perm_repeat_gt_cfg is not None,
        )

    @torch.compiler.disable
    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> Any:
        if not self.takes(_corners(pred_instances.priors)):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        self.check_settings()
        rescue = "all" if self.gt_max_assign_all else "first"
        ours = _built(
            max_iou.MaxIoUAssigner,
            None,
            positive=self.pos_iou_thr,
            negative=min(self.neg_iou_thr, self.pos_iou_thr),
            min_positive=self.min_pos_iou,
            rescue=rescue if self.match_low_quality else None,
            ignore_iof=self.ignore_iof_thr if self.ignore_iof_thr > 0 else None,
        )
        priors, regions = _corners(pred_instances.priors), _regions(self, gt_instances_ignore)
        found = ours(_corners(gt_instances.bboxes), gt_instances.labels, priors=priors, **regions)
        return _result(gt_instances, found, (found.matched == IGNORED) & (found.quality == 0), -1)


class ATSSAssigner(assigners.ATSSAssigner, Counted):
    """For one prior to a cell, and without `alpha`."""

    def check_settings(self) -> None:
        _refuse(self, alpha=self.alpha is not None)

    @torch.compiler.disable
    def assign(
        self,
        pred_instances: Any,
        num_level_priors: Sequence[int],
        gt_instances: Any,
        gt_instances_ignore: Any = None,
    ) -> Any:
        if not self.takes(pred_instances.priors):
            return super().assign(
                pred_instances, num_level_priors, gt_instances, gt_instances_ignore
            )
        self.check_settings()
        ours = _built(
            atss.ATSSAssigner,
            _Priors(pred_instances.priors[:, :4], tuple(num_level_priors)),
            top_k=self.topk,
            ignore_iof=self.ignore_iof_thr if self.ignore_iof_thr > 0 else None,
        )
        regions = _regions(self, gt_instances_ignore)
        found = ours(_corners(gt_instances.bboxes), gt_instances.labels, **regions)
        return _result(gt_instances, found, found.matched < 0, -1e8)


class SimOTAAssigner(assigners.SimOTAAssigner, Counted):
    """YOLOX's."""

    def check_settings(self) -> None:
        _refuse(self)

    @torch.compiler.disable
    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> Any:
        if not self.takes(pred_instances.priors):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        self.check_settings()
        ours = _built(
            simota.SimOTAAssigner,
            _Priors(pred_instances.priors),
            radius=self.center_radius,
            top_k=self.candidate_topk,
            iou_weight=self.iou_weight,
            class_weight=self.cls_weight,
        )
        return _by_predictions(ours, pred_instances, gt_instances, -1e5)


class DynamicSoftLabelAssigner(assigners.DynamicSoftLabelAssigner, Counted):
    """RTMDet's, for boxes that are plain tensors and have no masks."""

    def check_settings(self) -> None:
        _refuse(self)

    @torch.compiler.disable
    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> Any:
        if not self.takes(pred_instances.priors):
            return super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        self.check_settings()
        if hasattr(gt_instances, "masks") or not torch.is_tensor(gt_instances.bboxes):
            raise ValueError("gt_instances must have no masks, and its bboxes must be a tensor")
        ours = _built(
            soft_label.SoftLabelAssigner,
            _Priors(pred_instances.priors),
            radius=self.soft_center_radius,
            top_k=self.topk,
            iou_weight=self.iou_weight,
        )
        return _by_predictions(ours, pred_instances, gt_instances, -1e8)


_OURS = {
    ours.__bases__[0]: ours
    for ours in (MaxIoUAssigner, ATSSAssigner, SimOTAAssigner, DynamicSoftLabelAssigner)
}


def install(model: torch.nn.Module) -> Installed:
    """Replace each of a model's assigners that has a class in this module. Others stay.

    Args:
        model: A detector, or one of its heads. It may be compiled or wrapped.

    Returns:
        What was replaced, and how often it has run. Call it to undo the change.
    """
    installed, changes = Installed(), []
    for module in model.modules():
        for name, value in vars(module).items():
            stages = value if isinstance(value, list) else [value]  # A cascade has a list.
            if any(map(_is_served, stages)):
                ours = [_like(stage, installed) if _is_served(stage) else stage for stage in stages]
                changes.append((module, name, ours if stages is value else ours[0]))
    if not changes:
        names = ", ".join(ours.__name__ for ours in _OURS.values())
        raise ValueError(f"{type(model).__name__} has none of mmdetection's {names}")
    check_version(mmdet, _TESTED, lambda: _both_results([change[2] for change in changes]))
    for module, name, value in changes:
        installed.set(module, name, value)
        installed.note(f"{type(module).__name__}.{name}")
    return installed


def _both_results(values: list[Any]) -> Iterator[tuple[Any, Any]]:
    image = scene()
    truth = InstanceData(bboxes=image.boxes, labels=image.labels)
    for stage in (stage for own in values for stage in (own if isinstance(own, list) else [own])):
        if not _is_served(stage):
            continue
        ours, found = copy.copy(stage), InstanceData(priors=image.priors)
        ours.installs, levels = (), [image.level_sizes] * isinstance(stage, ATSSAssigner)
        if isinstance(stage, SimOTAAssigner | DynamicSoftLabelAssigner):
            points = image.centred(image.priors) / image.priors.new_tensor([1, 1, 4, 4])
            scores = image.logits.sigmoid() if isinstance(stage, SimOTAAssigner) else image.logits
            found = InstanceData(priors=points, bboxes=image.predicted, scores=scores)
        stock: Any = type(stage).__bases__[0]
        yield (
            ours.assign(found, *levels, truth).gt_inds,
            stock.assign(ours, found, *levels, truth).gt_inds,
        )


def _is_served(assigner: Any) -> bool:
    return type(assigner) in (*_OURS, *_OURS.values())


def _like(original: Any, installed: Installed) -> Any:
    ours = copy.copy(original)
    ours.__class__ = _OURS.get(type(original), type(original))
    ours.check_settings()
    return ours.for_install(installed, original)


def _refuse(assigner: Any, **unsupported: bool) -> None:
    calculator = assigner.iou_calculator
    is_plain = type(calculator) is assigners.BboxOverlaps2D and calculator.dtype is None
    for name, is_set in {"iou_calculator": not is_plain, **unsupported}.items():
        if is_set:
            raise ValueError(f"{name}={getattr(assigner, name)!r} is not supported")


class _Priors:
    """An image's priors as a key. Their sums tell any two grids apart, in one small read."""

    def __init__(self, tensor: torch.Tensor, counts: tuple[int, ...] = ()) -> None:
        self._tensor: Any = tensor
        self._counts = counts
        self._key = len(tensor), counts, *tensor.sum(0, dtype=torch.float64).tolist()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Priors) and self._key == other._key

    def as_grids(self) -> PriorSet:
        """They are corners if levels were counted, or else x, y and two strides."""
        rounding = torch.finfo(self._tensor.dtype).eps  # Under autocast they lie off their grid.
        given, self._tensor = self._tensor.detach().float().cpu().numpy(), None
        if self._counts:
            starts, boxes = np.cumsum(self._counts)[:-1], given
        else:
            starts = np.flatnonzero(np.diff(given[:, 2])) + 1
            boxes = np.hstack([given[:, :2] - given[:, 2:] / 2, given[:, :2] + given[:, 2:] / 2])
        grids = [_grid(level, not self._counts) for level in np.split(boxes, starts) if len(level)]
        priors = one_per_cell(grids, max(1, int(boxes.max())))
        error = 0.01 + rounding * np.abs(boxes).max()
        if priors.boxes.shape != boxes.shape or not np.allclose(priors.boxes, boxes, 0, error):
            raise ValueError("priors must be whole grids with one prior to a cell, level by level")
        return priors


def _grid(boxes: NumPyArray, sides_are_steps: bool) -> Grid:
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:1, 2:] - boxes[:1, :2]
    columns = int((centres[:, 1] == centres[0, 1]).sum())
    across = centres[1, 0] - centres[0, 0] if columns > 1 else 0
    down = centres[columns, 1] - centres[0, 1] if columns < len(boxes) else 0
    if sides_are_steps or not (across > 0 or down > 0):  # Any step serves for a single cell.
        across, down = sides[0]
    step = float(down or across), float(across or down)
    return Grid((len(boxes) // columns, columns), step, sides, float(centres[0, 0]) / step[1])


@functools.lru_cache(_MOST_SHAPES)
def _built(kind: Any, priors: _Priors | None, **settings: Any) -> Any:
    grids = priors and priors.as_grids()
    return as_original(kind(grids, background=-1, ignore=-1, **settings))


def _corners(boxes: Any) -> Any:
    corners = getattr(boxes, "tensor", boxes)
    return corners[:, :4] if corners.shape[1] == 5 else corners  # The fifth is a score.


def _regions(assigner: Any, ignored: Any) -> dict[str, Any]:
    wanted = assigner.ignore_iof_thr > 0 and ignored is not None
    return {"regions": _corners(ignored.bboxes)} if wanted else {}


def _by_predictions(ours: BaseAssigner, predictions: Any, gt: Any, marker: float) -> Any:
    boxes, predicted = _corners(gt.bboxes), _corners(predictions.bboxes)
    found = ours(boxes, gt.labels, scores=predictions.scores, predicted=predicted)
    return _result(gt, found, found.matched < 0, marker)


def _result(gt: Any, found: Assignment, unmatched: torch.Tensor, marker: float) -> Any:
    """The originals give some priors a negative overlap, as a mark."""
    count = len(gt.bboxes)
    overlaps = found.quality.masked_fill_(unmatched, marker) if count else found.quality
    return assigners.AssignResult(count, found.matched.long().add_(1), overlaps, found.labels)
