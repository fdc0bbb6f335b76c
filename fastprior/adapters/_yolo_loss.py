"""`YoloLoss` in place of the three detection terms of Ultralytics' losses."""

import copy
import functools
from typing import Any

import torch
from ultralytics.utils import loss

from ..boxes import box_convert
from ..losses import YoloLoss
from ..priors.points import point_grid
from ._losses import agrees, resident

METHOD = "get_assigned_targets_and_loss"  # Losses with masks or keypoints call it too.
_STEPS = (METHOD, "preprocess", "bbox_decode")
_GAINS = ("box", "cls", "dfl")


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
        if self._agrees is None and has_stock_terms(holder):
            self._agrees = self._check(outputs["scores"])
        if not (self._agrees and has_stock_terms(holder)):
            return getattr(type(holder), METHOD)(holder, outputs, batch)
        holder.assigner.count_call()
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
        """Both losses on a small synthetic batch, with draws that leave the user's seed alone."""
        stock, random = copy.copy(self.holder), torch.Generator().manual_seed(0)
        stock.assigner = copy.copy(stock.assigner)
        stock.assigner.installs = ()
        strides = [int(stride) for stride in stock.assigner.stride]
        maps = [(3 * max(strides) // stride, 4 * max(strides) // stride) for stride in strides]
        points, device = sum(rows * columns for rows, columns in maps), logits.device

        def draws(columns: int) -> torch.Tensor:
            return torch.rand(2, columns, points, generator=random, device="cpu").to(device)

        outputs = {
            "boxes": 1 + 3 * draws(4 * stock.reg_max),
            "scores": 5 * draws(logits.shape[1]) - 6,
            "feats": [torch.empty(2, 0, *cells, device=device) for cells in maps],
        }
        boxes = (0.4, 0.5, 0.7, 0.8), (0.6, 0.3, 0.5, 0.3), (0.5, 0.6, 0.2, 0.6)
        owners, labels = (0, 1, 1), ((0,), (logits.shape[1] - 1,), (0,))
        batch = {"bboxes": boxes, "batch_idx": owners, "cls": labels}
        batch = {name: resident(values, device).clone() for name, values in batch.items()}
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            ours, theirs = (
                self._compute(outputs, batch),
                getattr(type(stock), METHOD)(stock, outputs, batch),
            )
        return agrees(ours[1], theirs[1], f"Ultralytics' {type(stock).__name__}")


def _ground_truth(batch: Any, images: int, size: Any, device: Any) -> tuple[torch.Tensor, ...]:
    """Corners in pixels, labels and counts, without waiting for a GPU."""
    parts = (batch[name].to(device, non_blocking=True) for name in ("batch_idx", "bboxes", "cls"))
    owners, fractions, labels = parts
    owners, order = owners.flatten().sort(stable=True)
    counts = (owners == resident(tuple((image,) for image in range(images)), device)).sum(1)
    pixels = fractions.index_select(0, order) * resident(size[::-1] * 2, device)
    return box_convert(pixels, "cxcywh", "xyxy"), labels.take(order), counts


@functools.lru_cache(64)
def _points(size: Any, strides: Any, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """(P, 2) centres in strides, and (P, 1) strides."""
    with torch.inference_mode(False):
        squares = torch.tensor(point_grid(size, strides).boxes, device=device)
        sides = squares[:, 2:3] - squares[:, :1]
        return (squares[:, :2] + squares[:, 2:]) / (2 * sides), sides
