"""Matching without an IoU matrix for torchvision's detectors, and its one-stage models' losses."""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torchvision
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.retinanet import RetinaNetClassificationHead
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.ssd import SSD

from ..assign.base import as_original
from ..assign.fcos import FCOSAssigner, RoundedFCOSAssigner
from ..assign.max_iou import MaxIoUAssigner
from ..priors.generators import anchor_grid, point_grid
from ._head_losses import HeadLoss, fcos_losses, retinanet_class_loss, ssd_losses
from ._swapping import Installed, can_run_on, check_version, scene, with_globals

__all__ = ["Matcher", "SSDMatcher", "install"]

_TESTED = "0.29.1"
Tensors = Sequence[torch.Tensor]
_HEAD_LOSSES: dict[Any, Callable[..., Any]] = {
    RetinaNetClassificationHead: retinanet_class_loss,
    FCOSHead: fcos_losses,
    SSD: ssd_losses,
}


class Matcher:
    """Built like torchvision's, but called with boxes and anchors, since no matrix is made."""

    BELOW_LOW_THRESHOLD, BETWEEN_THRESHOLDS = -1, -2

    def __init__(
        self, high_threshold: float, low_threshold: float, allow_low_quality_matches: bool = False
    ) -> None:
        rescue = "own" if allow_low_quality_matches else None
        self._assigner = _max_iou(high_threshold, low_threshold, rescue)

    @torch.compiler.disable
    def __call__(self, boxes: Tensors, anchors: torch.Tensor | Tensors) -> torch.Tensor:
        """(B, P) int64, from each image's boxes and one (P, 4) tensor or each image's anchors."""
        joined, counts = _joined(boxes)
        device = joined.device
        if not can_run_on(joined):
            anchors = anchors.cpu() if torch.is_tensor(anchors) else [own.cpu() for own in anchors]  # type: ignore[union-attr]
            joined = joined.cpu()
        matched: torch.Tensor = self._assigner(joined, None, counts, priors=anchors).matched
        return matched.to(device, torch.int64)


class SSDMatcher(Matcher):
    """Each box also takes its best anchor."""

    def __init__(self, threshold: float) -> None:
        self._assigner = _max_iou(threshold, threshold, "first")


def install(model: torch.nn.Module) -> Installed:
    """Make a model match its anchors and proposals with fastprior.

    It also replaces the losses of SSD and FCOS and RetinaNet's class term, unless a subclass has
    its own.

    Args:
        model: An SSD, RetinaNet, FCOS or R-CNN, or a module that holds one, as a compiled one does.

    Returns:
        What was replaced, and how often it has run. Call it to undo the change.
    """
    changes = [
        (module, kind, *method)
        for module in model.modules()
        for kind, method in _METHODS.items()
        if isinstance(module, kind)
    ]
    if not changes:
        raise ValueError(f"{type(model).__name__} holds no SSD, RetinaNet, FCOS, RPN or RoI heads")
    for module, kind, name, _ in changes:
        _check_stock(module, kind, name)
    check_version(torchvision, _TESTED, lambda: _both_results([change[0] for change in changes]))
    installed = Installed()
    for module, kind, name, function in changes:
        stock = functools.partial(getattr(kind, name), module)
        installed.set_counted(module, name, functools.partial(function, module), stock)
        installed.note(f"{type(module).__name__}.{name}")
        if isinstance(module, FCOS):
            installed.on_undo(module.anchor_generator.register_forward_pre_hook(_note_sizes).remove)
    for module in model.modules():
        own = vars(module).get("compute_loss")
        ours = _HEAD_LOSSES.get(_owner_of_loss(module))
        if ours and (own is None or isinstance(own, HeadLoss)):
            installed.set(module, "compute_loss", HeadLoss(module, ours))
            installed.note(f"{type(module).__name__}.compute_loss")
    return installed


def _both_results(modules: list[Any]) -> Iterator[tuple[Any, Any]]:
    image = scene()
    for module in modules:
        if not isinstance(module, FCOS):
            overlaps = torchvision.ops.box_iou(image.boxes, image.predicted)
            yield (
                _match(module, [image.boxes], image.predicted)[0],
                module.proposal_matcher(overlaps),
            )
            continue
        priors, radius = point_grid(image.side, (8, 16, 32)), module.center_sampling_radius
        head = SimpleNamespace(compute_loss=lambda *args: args[-1][0])  # It gives the matches.
        stock = SimpleNamespace(head=head, center_sampling_radius=radius)
        given = (
            [{"boxes": image.boxes}],
            None,
            [image.boxes.new_tensor(priors.boxes)],
            image.level_sizes,
        )
        ours = FCOSAssigner(priors, radius=radius)(image.boxes, None)
        yield ours.matched, FCOS.compute_loss(stock, *given)


def _owner_of_loss(module: Any) -> type | None:
    return next((kind for kind in type(module).__mro__ if "compute_loss" in vars(kind)), None)


def _check_stock(module: Any, kind: type, method: str) -> None:
    """To replace what a subclass has changed would silently train another model."""
    matcher = type(getattr(module, "proposal_matcher", None))
    if getattr(type(module), method) is not getattr(kind, method):
        raise ValueError(f"{type(module).__name__} has its own {method}, which would be lost")
    stock = "torchvision", "SSDMatcher" if kind is SSD else "Matcher"
    if kind is not FCOS and (matcher.__module__.partition(".")[0], matcher.__name__) != stock:
        raise ValueError(f"{type(module).__name__} has a {matcher.__name__}, which would be lost")


@functools.lru_cache(16)
def _max_iou(positive: float, negative: float, rescue: Any) -> MaxIoUAssigner:
    return as_original(MaxIoUAssigner(positive=positive, negative=negative, rescue=rescue))


def _joined(parts: Tensors) -> tuple[torch.Tensor, list[int]]:
    return torch.cat(list(parts)), [part.shape[0] for part in parts]


@torch.compiler.disable
def _match(module: Any, boxes: Tensors, anchors: torch.Tensor | Tensors) -> torch.Tensor:
    own = module.proposal_matcher
    if isinstance(module, SSD):
        return SSDMatcher(own.high_threshold)(boxes, anchors)
    matcher = Matcher(own.high_threshold, own.low_threshold, own.allow_low_quality_matches)
    return matcher(boxes, anchors)


def _boxes(targets: Any) -> Tensors:
    return [target["boxes"] for target in targets]


# The anchor generators give every image of a batch the same anchors, so the first image's serve.


def _retinanet_loss(model: Any, targets: Any, head_outputs: Any, anchors: Tensors) -> Any:
    matched = _match(model, _boxes(targets), anchors[0])
    return model.head.compute_loss(targets, head_outputs, anchors, list(matched))


class _DeferringSSD:
    """SSD.forward matches image by image. Run on this, it leaves that to `compute_loss`."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def proposal_matcher(self, no_matrix: None) -> None:
        pass

    def compute_loss(self, targets: Any, head_outputs: Any, anchors: Tensors, _: Any) -> Any:
        matched = _match(self._model, _boxes(targets), anchors[0])
        return self._model.compute_loss(targets, head_outputs, anchors, list(matched))


_FORWARD_WITHOUT_IOU = with_globals(
    SSD.forward, box_ops=SimpleNamespace(box_iou=lambda *pair: None)
)


def _ssd_forward(model: Any, images: Any, targets: Any = None) -> Any:
    return _FORWARD_WITHOUT_IOU(_DeferringSSD(model), images, targets)


def _note_sizes(generator: Any, inputs: Any) -> None:
    images, features = inputs
    generator.last_sizes = images.tensors.shape[-2:], *(level.shape[-2:] for level in features)


@functools.lru_cache(64)
def _fcos(sides: Any, ratios: Any, sizes: Any, radius: float, rounding: float) -> FCOSAssigner:
    priors = anchor_grid(sides, ratios, image_size=sizes[0], feature_sizes=sizes[1:])
    if rounding:
        return as_original(RoundedFCOSAssigner(priors, radius, rounding))
    return as_original(FCOSAssigner(priors, radius=radius))


@torch.compiler.disable
def _fcos_matches(model: Any, targets: Any, anchors: torch.Tensor) -> torch.Tensor:
    generator, radius = model.anchor_generator, model.center_sampling_radius
    sides, ratios = (tuple(map(tuple, part)) for part in (generator.sizes, generator.aspect_ratios))
    points, rounding = None, 0.0
    if anchors.element_size() < 4:  # Under autocast. The loss would divide by a width of 0.
        centres, widths = (anchors[:, :2] + anchors[:, 2:]) / 2, anchors[:, 2:3] - anchors[:, :1]
        points = torch.cat([centres, widths, radius * widths], 1)
        rounding = 4 * torch.finfo(anchors.dtype).eps
    assigner = _fcos(sides, ratios, generator.last_sizes, radius, rounding)
    boxes, counts = _joined(_boxes(targets))
    matched: torch.Tensor = assigner(boxes, None, counts, priors=points).matched
    return matched.long()


def _fcos_loss(model: Any, targets: Any, head_outputs: Any, anchors: Tensors, _: Any) -> Any:
    matched = _fcos_matches(model, targets, anchors[0])
    return model.head.compute_loss(targets, head_outputs, anchors, list(matched))


def _rpn_targets(rpn: Any, anchors: Tensors, targets: Any) -> tuple[Tensors, Tensors]:
    boxes = _boxes(targets)
    matched = _match(rpn, boxes, anchors[0])
    labels = (matched.clamp(max=0) + 1).float()  # 1 for a box, 0 for background, -1 for ignored
    # The original gives an anchor without a box the first box, and the coder needs some box.
    rows = zip(boxes, matched.clamp_(min=0), strict=True)
    blank = anchors[0].new_zeros((1, 4), dtype=torch.float32)
    return list(labels), [(own if len(own) else blank).index_select(0, row) for own, row in rows]


@torch.compiler.disable
def _roi_targets(
    heads: Any, proposals: Tensors, gt_boxes: Tensors, gt_labels: Tensors
) -> tuple[Tensors, Tensors]:
    own, (boxes, counts) = heads.proposal_matcher, _joined(gt_boxes)
    rescue = "own" if own.allow_low_quality_matches else None
    assigner = _max_iou(own.high_threshold, own.low_threshold, rescue)
    found = assigner(boxes, torch.cat(list(gt_labels)), counts, priors=list(proposals))
    rows = found.matched.clamp_(min=0).long()
    labels = found.labels.add_(found.labels < 0)  # -1 and -2 become 0 and -1.
    lengths = [part.shape[0] for part in proposals]
    return (
        [row[:length] for row, length in zip(rows, lengths, strict=True)],
        [row[:length] for row, length in zip(labels, lengths, strict=True)],
    )


_METHODS: dict[type, tuple[str, Callable[..., Any]]] = {
    SSD: ("forward", _ssd_forward),
    RetinaNet: ("compute_loss", _retinanet_loss),
    FCOS: ("compute_loss", _fcos_loss),
    RegionProposalNetwork: ("assign_targets_to_anchors", _rpn_targets),
    RoIHeads: ("assign_targets_to_proposals", _roi_targets),
}
