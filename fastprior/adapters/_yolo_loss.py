"""`YoloLoss` in place of the three detection terms of Ultralytics' losses."""

import copy
import functools
from typing import Any

import torch
from ultralytics.utils import loss

from ..boxes import box_convert
from ..losses import YoloLoss
from ..priors.generators import point_grid
from ._swapping import agrees, can_run_on, resident

METHOD = "get_assigned_targets_and_loss"  # Losses with masks or keypoints call it too.
_STEPS = (METHOD, "preprocess", "bbox_decode")
_GAINS = ("box", "cls", "dfl")
_FAR_AWAY = 1e6


def has_stock_terms(holder: Any) -> bool:
    """Whether none of the methods and modules that compute them is somebody's own."""
    methods = all(
        getattr(type(holder), name, None) is getattr(loss.v8DetectionLoss, name, ())
        and isinstance(vars(holder).get(name), DetectionTerms | None)
        for name in _STEPS
    )
    return (
        methods
        and type(holder.bbox_loss) is loss.BboxLoss
        and type(holder.bce) is torch.nn.BCEWithLogitsLoss
        and holder.bce.weight is holder.bce.pos_weight is None
    )


class DetectionTerms:
    """Stands for METHOD on one loss, whose assigner is already fastprior's."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self._agrees: bool | None = None
        self._settings: tuple[Any, ...] = ()

    @torch.compiler.disable
    def __call__(self, outputs: Any, batch: Any) -> Any:
        holder = self.holder
        is_ours = can_run_on(outputs["scores"]) and has_stock_terms(holder)
        if self._agrees is None and is_ours:
            self._agrees = self._check(outputs["scores"])
        if not (self._agrees and is_ours and holder.assigner.takes()):
            return getattr(type(holder), METHOD)(holder, outputs, batch)
        return self._compute(outputs, batch)

    def _criterion(self) -> YoloLoss:
        """A trainer may change the settings between steps."""
        own, bins = self.holder.assigner, self.holder.reg_max
        settings = tuple(own.stride), bins, own.topk, own.topk2, own.alpha, own.beta
        if settings != self._settings:
            names = "bins", "top_k", "final_k", "alpha", "beta"
            self._loss = YoloLoss(own.stride, **dict(zip(names, settings[1:], strict=True)))
            self._settings = settings
        weights = getattr(self.holder, "class_weights", None)
        self._loss.class_weights = None if weights is None else weights.flatten()
        return self._loss

    def _compute(self, outputs: Any, batch: Any) -> Any:
        logits, criterion = outputs["scores"], self._criterion()
        size = tuple(side * criterion.strides[0] for side in outputs["feats"][0].shape[2:])
        truth = _ground_truth(batch, len(logits), size, logits.device)
        terms, found = criterion.with_assignment(outputs["boxes"], logits, *truth, image_size=size)
        gains = tuple(float(getattr(self.holder.hyp, name)) for name in _GAINS)
        terms = terms * resident(gains, logits.device)
        # The keypoints' term scales the boxes in place, and our backward pass needs them.
        matches = found.matched >= 0, found.matched.clamp(min=0).long(), found.targets.clone()  # type: ignore[union-attr]
        items = dict(zip(self.holder.loss_names, terms.detach().unbind(), strict=False))
        return (*matches, *_points(size, criterion.strides, logits.device)), terms, items

    def _check(self, logits: torch.Tensor) -> bool:
        stock, device, classes = copy.copy(self.holder), logits.device, logits.shape[1]
        stock.assigner = copy.copy(stock.assigner)
        stock.assigner.installs = ()
        strides = [int(stride) for stride in stock.assigner.stride]
        maps = [(3 * max(strides) // stride, 4 * max(strides) // stride) for stride in strides]
        points = sum(rows * columns for rows, columns in maps)
        truth = {
            "bboxes": ((0.4, 0.5, 0.7, 0.8), (0.6, 0.3, 0.5, 0.3), (0.5, 0.6, 0.2, 0.6)),
            "batch_idx": (0, 1, 1),
            "cls": ((0,), (classes - 1,), (0,)),
        }

        def terms(method: Any, boxes: torch.Tensor, scores: torch.Tensor) -> Any:
            feats = [torch.empty(2, 0, *cells, device=device) for cells in maps]
            batch = {name: resident(values, device).clone() for name, values in truth.items()}
            return method({"boxes": boxes, "scores": scores, "feats": feats}, batch)[1]

        methods = self._compute, functools.partial(getattr(type(stock), METHOD), stock)
        ours, theirs = (functools.partial(terms, method) for method in methods)
        predictions = (1, 4, (2, 4 * stock.reg_max, points)), (-4, -1, (2, classes, points))
        return agrees(f"Ultralytics' {type(stock).__name__}", ours, theirs, device, predictions)


def _ground_truth(batch: Any, images: int, size: Any, device: Any) -> tuple[torch.Tensor, ...]:
    """Corners in pixels, labels and counts, without waiting for a GPU."""
    parts = (batch[name].to(device, non_blocking=True) for name in ("batch_idx", "bboxes", "cls"))
    owners, fractions, labels = parts
    owners, order = owners.flatten().sort(stable=True)
    counts = (owners == resident(tuple((image,) for image in range(images)), device)).sum(1)
    pixels = fractions.index_select(0, order) * resident(size[::-1] * 2, device)
    corners = box_convert(pixels, "cxcywh", "xyxy")
    # Ultralytics takes a box whose corners sum to 0 or less for padding. Far away it gets no point.
    corners = corners.masked_fill(corners.sum(1, keepdim=True) <= 0, _FAR_AWAY)
    return corners, labels.take(order), counts


@functools.lru_cache(64)
def _points(size: Any, strides: Any, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """(P, 2) centres in strides, and (P, 1) strides."""
    with torch.inference_mode(False):
        squares = torch.tensor(point_grid(size, strides).boxes, device=device)
        sides = squares[:, 2:3] - squares[:, :1]
        return (squares[:, :2] + squares[:, 2:]) / (2 * sides), sides
