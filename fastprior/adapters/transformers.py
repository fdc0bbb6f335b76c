"""Losses and Hungarian matching for the DETR family of Hugging Face's transformers."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import torch
import transformers

from ..assign.base import as_original
from ..assign.hungarian import HungarianAssigner
from ._detr_losses import WHOLE_LOSSES, is_stock
from ._swapping import Installed, can_run_on, check_version, outermost, scene, with_globals

__all__ = [
    "DeformableDetrHungarianMatcher",
    "HungarianMatcher",
    "LwDetrHungarianMatcher",
    "RTDetrHungarianMatcher",
    "install",
]

_TESTED = "5.27.1"


class _Matcher(torch.nn.Module):
    def __init__(self, kind: Literal["focal", "softmax"], *weights: float, **focal: float) -> None:
        super().__init__()
        self.class_cost, self.bbox_cost, self.giou_cost = weights
        names = "class_weight", "l1_weight", "giou_weight"
        settings: dict[str, Any] = dict(zip(names, weights, strict=True)) | focal
        self._assigner = as_original(HungarianAssigner(class_cost=kind, **settings))

    @torch.compiler.disable
    def forward(
        self, outputs: Mapping[str, torch.Tensor], targets: Sequence[Mapping[str, torch.Tensor]]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each image its matched queries, ascending, and their boxes; on the inputs' device."""
        logits, predicted, device = (
            outputs["logits"],
            outputs["pred_boxes"],
            outputs["logits"].device,
        )
        truth = [torch.cat([own[name] for own in targets]) for name in ("boxes", "class_labels")]
        if not can_run_on(logits):
            logits, predicted, *truth = (part.cpu() for part in (logits, predicted, *truth))
        counts = [len(target["boxes"]) for target in targets]
        found = self._assigner.sparse(
            truth[0], truth[1], counts, scores=logits, predicted=predicted
        )
        # A query with such a box would never match, so a diverged model's loss would fall.
        is_finite = predicted.isfinite().all()
        _, *starts, _, usable = torch.cat([found.offsets, is_finite[None]]).tolist()
        if not usable:
            raise ValueError("the predicted boxes are not finite, so training has diverged")
        queries, boxes = (
            part.to(device, torch.int64).tensor_split(starts)
            for part in (found.prior, found.matched)
        )
        return list(zip(queries, boxes, strict=True))


class HungarianMatcher(_Matcher):
    """DETR's, with a softmax class cost."""

    def __init__(self, class_cost: float = 1, bbox_cost: float = 1, giou_cost: float = 1) -> None:
        super().__init__("softmax", class_cost, bbox_cost, giou_cost)


class DeformableDetrHungarianMatcher(_Matcher):
    """Deformable DETR's, with a focal class cost."""

    def __init__(self, class_cost: float = 1, bbox_cost: float = 1, giou_cost: float = 1) -> None:
        super().__init__("focal", class_cost, bbox_cost, giou_cost)


class LwDetrHungarianMatcher(DeformableDetrHungarianMatcher):
    """LW-DETR's and RF-DETR's, where each group of queries is matched with the boxes by itself."""

    @torch.compiler.disable
    def forward(
        self,
        outputs: Mapping[str, torch.Tensor],
        targets: Sequence[Mapping[str, torch.Tensor]],
        group_detr: int = 1,
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each image its matched queries, ascending, and their boxes; on the inputs' device."""
        size = outputs["logits"].shape[1] // group_detr
        grouped = {
            name: outputs[name][:, : size * group_detr].unflatten(1, (-1, size)).flatten(0, 1)
            for name in ("logits", "pred_boxes")
        }
        pairs = super().forward(grouped, [target for target in targets for _ in range(group_detr)])
        starts = size * torch.arange(group_detr, device=outputs["logits"].device)[:, None]
        joined = []
        for first in range(0, len(pairs), group_detr):
            queries, boxes = zip(*pairs[first : first + group_detr], strict=True)
            joined.append(((torch.stack(queries) + starts).flatten(), torch.cat(boxes)))
        return joined


class RTDetrHungarianMatcher(_Matcher):
    """RT-DETR's, with the settings of a model's configuration."""

    def __init__(self, config: Any) -> None:
        super().__init__(
            "focal" if config.use_focal_loss else "softmax",
            config.matcher_class_cost,
            config.matcher_bbox_cost,
            config.matcher_giou_cost,
            focal_alpha=config.matcher_alpha,
            focal_gamma=config.matcher_gamma,
        )


def _with_rt_detr_matcher(criterion_class: Any, config: Any) -> Any:
    criterion = criterion_class(config)
    criterion.matcher = RTDetrHungarianMatcher(config)
    return criterion


# A loss function builds its matcher at every step, or a criterion that has one. For each, the name
# by which it does.
_BUILDERS = {
    "ForObjectDetectionLoss": "HungarianMatcher",
    "DeformableDetrForObjectDetectionLoss": "DeformableDetrHungarianMatcher",
    "LwDetrForObjectDetectionLoss": "LwDetrHungarianMatcher",
    "RTDetrForObjectDetectionLoss": "RTDetrLoss",
    "DFineForObjectDetectionLoss": "DFineLoss",
    "Deimv2ForObjectDetectionLoss": "Deimv2Loss",
}
_MATCHERS = HungarianMatcher, DeformableDetrHungarianMatcher, LwDetrHungarianMatcher
# Whether our whole loss gave a function's terms, with and without the auxiliary ones.
_agreements: dict[tuple[Any, ...], bool] = {}


def install(model: torch.nn.Module) -> Installed:
    """Replace a model's loss, or where it has terms that fastprior lacks, its matcher.

    Args:
        model: A DETR, Deformable DETR, RT-DETR, D-FINE, DEIMv2, LW-DETR or RF-DETR for object
            detection, or another model that has the loss function of one of them. It may be
            compiled or wrapped.

    Returns:
        What was replaced, and how often it has run. Call it to undo the change.
    """
    found = list(outermost(model, lambda part: isinstance(part, transformers.PreTrainedModel)))
    functions = {part: _stock(part.loss_function) for part in found}
    names = {part: getattr(function, "__name__", None) for part, function in functions.items()}
    served = [part for part in found if names[part] in _BUILDERS]
    if not served:
        has = ", ".join(f"{type(part).__name__} has {name}" for part, name in names.items())
        raise ValueError(
            f"the model's loss function must be one of {', '.join(_BUILDERS)}; "
            + (has or f"{type(model).__name__} holds no model of transformers")
        )
    check_version(transformers, _TESTED, lambda: _both_results(served))
    installed = Installed()
    for part in served:
        stock = functions[part]
        installed.set_counted(part, "_loss_function", functools.partial(_loss, stock), stock)
        what = "loss" if names[part] in WHOLE_LOSSES else "matcher"
        installed.note(f"the {what} of {type(part).__name__}")
    return installed


def _both_results(models: list[Any]) -> Iterator[tuple[Any, Any]]:
    image = scene()
    predicted, boxes = (image.centred(own) / image.side for own in (image.predicted, image.boxes))
    outputs = {"logits": image.logits[None], "pred_boxes": predicted[None]}
    for model in models:
        function = _stock(model.loss_function)
        name = _BUILDERS[function.__name__]
        given: list[Any] = [outputs, [{"boxes": boxes, "class_labels": image.labels}]]
        given += [1] * (name == "LwDetrHungarianMatcher")  # One group of queries.
        builders = (own.__globals__[name] for own in (_with_our_matcher(function), function))
        ours, theirs = (
            build(2, 5, 2) if name.endswith("Matcher") else build(model.config).matcher
            for build in builders
        )
        yield ours(*given), theirs(*given)


def _stock(function: Any) -> Any:
    """The library's loss function, from under an earlier `install`."""
    function = getattr(function, "function", function)
    return function.args[0] if getattr(function, "func", None) is _loss else function


@torch.compiler.disable  # Its lists of matches would break the graph at every line.
def _loss(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.__name__ in WHOLE_LOSSES:
        given = dict(
            zip(("logits", "labels", "device", "pred_boxes", "config"), args, strict=False)
        )
        logits, config = ((given | kwargs)[name] for name in ("logits", "config"))
        key = function, config.auxiliary_loss
        if key not in _agreements:
            _agreements[key] = is_stock(
                function.__name__, _with_our_matcher(function), logits, config
            )
        if _agreements[key]:
            return WHOLE_LOSSES[function.__name__](*args, **kwargs)
    return _with_our_matcher(function)(*args, **kwargs)


@functools.cache
def _with_our_matcher(function: Any) -> Any:
    name, matchers = _BUILDERS[function.__name__], {kind.__name__: kind for kind in _MATCHERS}
    ours = matchers.get(name) or functools.partial(
        _with_rt_detr_matcher, function.__globals__[name]
    )
    return with_globals(function, **{name: ours})
