"""The loss of Ultralytics' YOLO models, and the matching of its RT-DETR."""

import contextlib
import copy
import functools
import gc
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NoReturn

import torch
import ultralytics
from ultralytics.cfg import get_cfg
from ultralytics.engine.model import Model
from ultralytics.models.utils import ops
from ultralytics.utils import tal

from .._util.kinds import Angle
from ..assign import task_aligned
from ..assign.base import as_original
from ..assign.hungarian import HungarianAssigner
from ..priors.generators import point_grid
from ._swapping import Counted, Installed, check_version, outermost, scene
from ._yolo_loss import METHOD, DetectionTerms, has_stock_terms

__all__ = ["RotatedTaskAlignedAssigner", "TaskAlignedAssigner", "install"]

_TESTED = "8.4.190"
_EPS = 1e-9
_SETTINGS = ("topk", "num_classes", "alpha", "beta", "stride", "eps", "topk2")


class TaskAlignedAssigner(torch.nn.Module, Counted):
    """Takes the arguments of Ultralytics' class of this name, and returns the same five tensors."""

    _angle: Angle | None = None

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

    @torch.compiler.disable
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
        if not self.takes(pd_scores):
            kind = tal.RotatedTaskAlignedAssigner if self._angle else tal.TaskAlignedAssigner
            given = pd_scores, pd_bboxes, anc_points, gt_labels, gt_bboxes, mask_gt
            return _like(self, kind)(*given, **extra)  # type: ignore[no-any-return]
        if not gt_bboxes.shape[1]:
            index = torch.zeros(pd_scores.shape[:2], dtype=torch.int64, device=pd_scores.device)
            empty = torch.zeros_like(pd_bboxes), torch.zeros_like(pd_scores)
            return index + self.num_classes, *empty, index.bool(), index
        # The last point is the centre of the coarsest level's last cell.
        x, y = anc_points[-1].tolist()
        coarsest = self.stride[-1]
        size = int((y // coarsest + 1) * coarsest), int((x // coarsest + 1) * coarsest)
        settings = self.topk, self.topk2, self.alpha, self.beta, self._angle
        assigner = _assigner(size, tuple(self.stride), *settings)
        labels, present = gt_labels[..., 0], mask_gt[..., 0].bool()
        found = assigner(gt_bboxes, labels, present, scores=pd_scores, predicted=pd_bboxes)
        index = found.matched.clamp(min=0).long()
        labels = labels.long().clamp(0, pd_scores.shape[2] - 1).gather(1, index)
        boxes = gt_bboxes.gather(1, index[..., None].expand(-1, -1, gt_bboxes.shape[2]))
        scores = torch.zeros(pd_scores.shape, dtype=torch.float32, device=pd_scores.device)
        scores.scatter_(2, labels[..., None], found.quality[..., None])
        return labels, boxes, scores, found.matched >= 0, index


class RotatedTaskAlignedAssigner(TaskAlignedAssigner):
    """Likewise, for oriented boxes."""

    _angle = "radians-cw"


# The class that stands for each.
_ASSIGNERS: dict[type, type[TaskAlignedAssigner]] = {
    tal.TaskAlignedAssigner: TaskAlignedAssigner,
    tal.RotatedTaskAlignedAssigner: RotatedTaskAlignedAssigner,
    TaskAlignedAssigner: TaskAlignedAssigner,
    RotatedTaskAlignedAssigner: RotatedTaskAlignedAssigner,
}


class _HungarianMatcher(torch.nn.Module, Counted):
    """Stands for RT-DETR's, whose settings it follows."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.original = original

    @torch.compiler.disable
    def forward(
        self,
        pred_bboxes: torch.Tensor,
        pred_scores: torch.Tensor,
        gt_bboxes: torch.Tensor,
        gt_cls: torch.Tensor,
        gt_groups: list[int],
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each image its matched queries, and their rows among all boxes; on the host."""
        own, given = self.original, (pred_bboxes, pred_scores, gt_bboxes, gt_cls, gt_groups)
        if not self.takes(pred_scores):
            return own(*given)  # type: ignore[no-any-return]
        gains = [own.cost_gain[name] for name in ("class", "bbox", "giou")]
        assigner = _hungarian(own.use_fl, own.alpha, own.gamma, *gains)
        found = assigner(gt_bboxes, gt_cls, gt_groups, scores=pred_scores, predicted=pred_bboxes)
        # One read-back. Our matching would keep a box that is not finite out of the loss.
        matched = torch.where(pred_bboxes.isfinite().all(), found.matched, -2).cpu().numpy()
        if (matched == -2).any():
            return own(*given)  # type: ignore[no-any-return]
        pairs = []
        for row, start in zip(matched.astype("int64"), accumulate([0, *gt_groups]), strict=False):
            (queries,) = (row >= 0).nonzero()
            pairs.append((torch.from_numpy(queries), torch.from_numpy(row[queries] + start)))
        return pairs


def install(model: torch.nn.Module) -> Installed:
    """Replace a YOLO's box, class and distance terms with `YoloLoss`, or an RT-DETR's matcher.

    The terms of masks and keypoints stay. Where the others were changed, or the boxes are
    oriented, they stay too, and only their assigner is replaced.

    Args:
        model: A `YOLO` or `RTDETR`, before its `train`; or its network, even compiled or wrapped.

    Returns:
        What was replaced, and how often it has run. Call it to undo the change.
    """
    is_yolo = isinstance(model, Model)
    networks = _networks(model.model if is_yolo else model)
    criteria = [_criterion_of(network) for network in networks]
    parts = [_replaceable_part(criterion) for criterion in criteria]
    check_version(ultralytics, _TESTED, lambda: chain.from_iterable(map(_both_results, criteria)))
    installed = Installed()
    for network, part in zip(networks, parts, strict=True):
        installed.note(f"the {part} of {type(network).__name__}")
        _install(network, installed)
    for yolo in [model] if is_yolo else _yolos_holding(networks):
        # `train` builds a new network. By this event its average, which is saved, has been copied.
        callback = functools.partial(_on_train_start, installed)
        yolo.add_callback("on_train_start", callback)
        installed.on_undo(functools.partial(yolo.callbacks["on_train_start"].remove, callback))
        installed.set(yolo, "tune", _refuse_tuning)
        installed.set(yolo, "save", functools.partial(_save_without_adapter, yolo))
    return installed


def _networks(model: Any) -> list[Any]:
    """Those that build the loss. A distiller leaves that to its student."""
    found = outermost(model, lambda part: hasattr(type(part), "init_criterion"))
    networks = [getattr(network, "student_model", network) for network in found]
    if not networks:
        raise TypeError(f"model must be a YOLO or its network; got {type(model).__name__}")
    return networks


def _yolos_holding(networks: list[Any]) -> list[Any]:
    """A network does not know its `YOLO`, whose `train` would set it aside."""
    yolos = [found for found in gc.get_objects() if issubclass(type(found), Model)]
    return [yolo for yolo in yolos if any(part in networks for part in yolo.modules())]


def _on_train_start(installed: Installed, trainer: Any) -> None:
    for network in _networks(trainer.model):
        _install(network, installed)


def _save_without_adapter(yolo: Any, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint holds the network whole, and must open without fastprior."""
    hidden = Installed()
    for network in _networks(yolo.model):
        for name in {"init_criterion", "criterion"} & set(vars(network)):
            hidden.on_undo(functools.partial(vars(network).update, {name: vars(network).pop(name)}))
    try:
        return type(yolo).save(yolo, *args, **kwargs)
    finally:
        hidden()


def _refuse_tuning(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError(
        "tune trains through Ultralytics' command, in processes that would lack fastprior's "
        "adapter; undo it first, by calling what install returned"
    )


def _criterion_of(network: Any) -> Any:
    """Build the loss on a shallow copy, with the default settings where a trainer has set none."""
    criterion = getattr(network, "criterion", None)
    if criterion is None:
        probe = copy.copy(network)
        vars(probe).setdefault("nc", 1)
        if isinstance(getattr(probe, "args", {}), dict):
            probe.args = get_cfg()
        # A loss of the user's own may need more. Then it is checked when it is built.
        with contextlib.suppress(AttributeError, KeyError), torch.random.fork_rng([]):
            criterion = type(network).init_criterion(probe)
    return criterion


def _replaceable_part(criterion: Any) -> str:
    if _has_matcher(criterion):
        return "matcher"
    is_stock = criterion is not None and all(map(has_stock_terms, _checked_holders(criterion)))
    return "loss" if is_stock else "assigner"


def _both_results(criterion: Any) -> Iterator[tuple[Any, Any]]:
    if _has_matcher(criterion):
        stock, image = getattr(criterion.matcher, "original", criterion.matcher), scene()
        predicted, boxes = (
            image.centred(own) / image.side for own in (image.predicted, image.boxes)
        )
        given: Any = predicted[None], image.logits[None], boxes, image.labels, [len(boxes)]
        yield _HungarianMatcher(stock)(*given), stock(*given)
    for holder in _holders(criterion):
        stock = vars(holder).get("original_assigner", holder.assigner)
        image, kind = scene([*map(int, stock.stride)], stock.num_classes), _ASSIGNERS[type(stock)]
        predicted, boxes = image.predicted, image.boxes
        if kind is RotatedTaskAlignedAssigner:
            turned = torch.nn.ConstantPad1d((0, 1), 0.3)
            predicted, boxes = (turned(image.centred(own)) for own in (predicted, boxes))
        truth = (
            image.labels[None, :, None].float(),
            boxes[None],
            torch.ones_like(boxes[None, :, :1]),
        )
        given = (
            image.logits[None].sigmoid(),
            predicted[None],
            image.centred(image.priors)[:, :2],
            *truth,
        )
        yield _like(stock, kind)(*given)[2], _like(stock, type(stock))(*given)[2]


def _like(assigner: Any, kind: type) -> Any:
    return kind(*(getattr(assigner, name) for name in _SETTINGS))


def _install(network: Any, installed: Installed) -> None:
    # The loss is built at the first step, once the network has its device and its settings.
    if getattr(network, "criterion", None) is not None:
        _swap(network.criterion, [installed])
    earlier = getattr(vars(network).get("init_criterion"), "args", ())[1:]
    build = functools.partial(_new_criterion, network, installed, *earlier)
    installed.set(network, "init_criterion", build)
    installed.on_undo(lambda: _swap_back(getattr(network, "criterion", None)))


def _new_criterion(network: Any, *installs: Installed) -> Any:
    return _swap(type(network).init_criterion(network), installs)


def _has_matcher(criterion: Any) -> bool:
    return type(getattr(criterion, "matcher", None)) in (ops.HungarianMatcher, _HungarianMatcher)


def _holders(criterion: Any) -> Iterator[Any]:
    """An end-to-end loss holds two losses, each with an assigner."""
    for part in (criterion, *getattr(criterion, "__dict__", {}).values()):
        if hasattr(part, "assigner"):
            yield part


def _checked_holders(criterion: Any) -> list[Any]:
    holders = list(_holders(criterion))
    kinds = {type(holder.assigner) for holder in holders}
    if not kinds or kinds - set(_ASSIGNERS):
        found = ", ".join(sorted(kind.__name__ for kind in kinds)) or "no assigner"
        raise ValueError(
            f"the loss must use TaskAlignedAssigner; {type(criterion).__name__} has {found}, "
            "so train this model without the adapter"
        )
    return holders


def _swap(criterion: Any, installs: Sequence[Installed]) -> Any:
    if _has_matcher(criterion):
        for installed in installs or [Installed()]:
            matcher = _HungarianMatcher(getattr(criterion.matcher, "original", criterion.matcher))
            criterion.matcher = matcher.for_install(installed, criterion.matcher)
        return criterion
    for holder in _checked_holders(criterion):
        vars(holder).setdefault("original_assigner", holder.assigner)
        if has_stock_terms(holder):
            vars(holder).setdefault(METHOD, DetectionTerms(holder))
        for installed in installs or [Installed()]:
            ours = _like(holder.assigner, _ASSIGNERS[type(holder.assigner)])
            holder.assigner = ours.for_install(installed, holder.assigner)
    return criterion


def _swap_back(criterion: Any) -> None:
    if _has_matcher(criterion):
        criterion.matcher = getattr(criterion.matcher, "original", criterion.matcher)
    for holder in _holders(criterion):
        holder.assigner = vars(holder).pop("original_assigner", holder.assigner)
        if isinstance(vars(holder).get(METHOD), DetectionTerms):
            del vars(holder)[METHOD]


@functools.lru_cache(64)  # Multi-scale training goes through some tens of sizes.
def _assigner(
    size: tuple[int, int], strides: Any, *values: Any
) -> task_aligned.TaskAlignedAssigner:
    settings = dict(zip(("top_k", "final_k", "alpha", "beta", "angle"), values, strict=True))
    return as_original(task_aligned.TaskAlignedAssigner(point_grid(size, strides), **settings))


@functools.lru_cache(16)
def _hungarian(is_focal: bool, *numbers: float) -> HungarianAssigner:
    names = "focal_alpha", "focal_gamma", "class_weight", "l1_weight", "giou_weight"
    settings: dict[str, Any] = dict(zip(names, numbers, strict=True))
    return as_original(HungarianAssigner(class_cost="focal" if is_focal else "softmax", **settings))
