"""The adapter for the DETR family of Hugging Face's transformers."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.loss.loss_for_object_detection import ImageLoss

from ..assign.base import as_original
from ..assign.hungarian import HungarianAssigner
from ..losses import SetLoss
from ._swapping import (
    Installed,
    agrees,
    can_run_on,
    check_version,
    outermost,
    resident,
    scene,
    with_globals,
)

# `SetLoss` in place of transformers' loss functions, with their arguments and their results.

# The loss, each term by its name, and the predictions of the auxiliary layers.
Result = tuple[Tensor, dict[str, Tensor], list[dict[str, Tensor]] | None]


@functools.lru_cache(16)
def _set_loss(kind: Any, focal: tuple[float, ...], costs: tuple[Any, ...], **more: Any) -> SetLoss:
    names = "class_cost", "class_weight", "l1_weight", "giou_weight", "focal_alpha", "focal_gamma"
    assigner = HungarianAssigner(**dict(zip(names, costs, strict=False)))
    more |= dict(zip(("alpha", "gamma"), focal, strict=False))
    criterion = SetLoss(kind, assigner=assigner, **more)
    criterion.skips_padding = False
    return criterion


def _ground_truth(targets: Any) -> tuple[Tensor, Tensor, list[int]]:
    boxes, labels = ([target[name] for target in targets] for name in ("boxes", "class_labels"))
    return torch.cat(boxes), torch.cat(labels), [own.shape[0] for own in labels]


def _layers(logits: Any, boxes: Any) -> list[dict[str, Tensor]]:
    return [{"logits": a, "pred_boxes": b} for a, b in zip(logits, boxes, strict=True)]


def _stacked(layers: list[dict[str, Tensor]]) -> list[Tensor]:
    return [torch.stack([layer[name] for layer in layers]) for name in ("logits", "pred_boxes")]


def _named(terms: Tensor, names: tuple[str, ...], suffixes: list[str]) -> dict[str, Tensor]:
    keys = [name + suffix for suffix in suffixes for name in names]
    return dict(zip(keys, terms.flatten().unbind(), strict=True))


def _number_of_boxes(targets: Any, logits: Tensor) -> float:
    """The library's own count over all processes, from a pass that has no other term."""
    counter = SimpleNamespace(matcher=lambda *_: None, losses=[""], get_loss=lambda *a: {"": a[-1]})
    is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
    anywhere = {"logits": logits if is_shared else torch.empty(0, device="cpu")}
    return float(ImageLoss.forward(counter, anywhere, targets)[""])


def _detr_loss(
    is_focal: bool,
    logits: Tensor,
    labels: Any,
    device: Any,
    pred_boxes: Tensor,
    config: Any,
    outputs_class: Any = None,
    outputs_coord: Any = None,
    **unused: Any,
) -> Result:
    costs, class_gain = (config.class_cost, config.bbox_cost, config.giou_cost), 1
    if not is_focal:
        criterion = _set_loss(
            "softmax", (), ("softmax", *costs), no_object_weight=config.eos_coefficient
        )
    else:  # A negative alpha weighs both sides with 1.
        alpha, class_gain = (0.5, 2) if config.focal_alpha < 0 else (config.focal_alpha, 1)
        criterion = _set_loss("focal", (alpha,), ("focal", *costs))
    auxiliary = _layers(outputs_class[:-1], outputs_coord[:-1]) if config.auxiliary_loss else None
    scores, predicted = _stacked([*_layers([logits], [pred_boxes]), *(auxiliary or ())])
    truth, device = _ground_truth(labels), logits.device
    terms = criterion(scores, predicted, *truth, divisor=_number_of_boxes(labels, logits))
    terms = terms * resident((class_gain, 1, 1), device)
    with torch.no_grad():
        is_object = (
            scores.amax(-1).sigmoid() > 0.5
            if is_focal
            else scores.argmax(-1) != scores.shape[-1] - 1
        )
        counts = torch.tensor(truth[2], device="cpu").to(device, non_blocking=True)
        miscount = (is_object.sum(-1) - counts).abs().float().mean(1, keepdim=True)
    suffixes = ["", *(f"_{layer}" for layer in range(len(scores) - 1))]
    named = _named(terms, ("loss_ce", "loss_bbox", "loss_giou"), suffixes)
    named |= _named(miscount, ("cardinality_error",), suffixes)
    gains = resident((1, config.bbox_loss_coefficient, config.giou_loss_coefficient), device)
    return (terms[: config.decoder_layers] * gains).sum(), named, auxiliary


def _denoising_matches(meta: Any, counts: list[int], device: Any) -> Tensor:
    """Each group of queries has a noisy copy of each of its image's boxes."""
    groups, sizes = meta["dn_num_group"], np.multiply(counts, meta["dn_num_group"])
    rows = np.concatenate([np.tile(np.arange(count), groups) for count in counts])
    table = torch.from_numpy(np.stack([np.repeat(np.arange(len(counts)), sizes), rows]))
    images, boxes = table.to(device, non_blocking=True)
    matched = torch.full((len(counts), meta["dn_num_split"][0]), -1, device=device)
    return matched.index_put_((images, torch.cat(list(meta["dn_positive_idx"]))), boxes)


def _rt_detr_loss(
    logits: Tensor,
    labels: Any,
    device: Any,
    pred_boxes: Tensor,
    config: Any,
    outputs_class: Any = None,
    outputs_coord: Any = None,
    enc_topk_logits: Any = None,
    enc_topk_bboxes: Any = None,
    denoising_meta_values: Any = None,
    **unused: Any,
) -> Result:
    weights = config.matcher_class_cost, config.matcher_bbox_cost, config.matcher_giou_cost
    costs = (
        "focal" if config.use_focal_loss else "softmax",
        *weights,
        config.matcher_alpha,
        config.matcher_gamma,
    )
    criterion = _set_loss("varifocal", (config.focal_loss_alpha, config.focal_loss_gamma), costs)
    meta, truth, device = denoising_meta_values, _ground_truth(labels), logits.device
    boxes, noisy = max(sum(truth[2]), 1), 0 if meta is None else meta["dn_num_split"][0]
    # Each as (layers, B, Q, .): the last layer, the earlier ones, and the encoder's proposals.
    parts, denoised = [[logits[None, :, noisy:]], [pred_boxes[None, :, noisy:]]], []
    if config.auxiliary_loss:
        decoded, proposed = (outputs_class, outputs_coord), (enc_topk_logits, enc_topk_bboxes)
        for part, every, proposals in zip(parts, decoded, proposed, strict=True):
            first, rest = every.transpose(0, 1).split([noisy, every.shape[2] - noisy], 2)
            part += rest[:-1], proposals[None]
            denoised.append(first)
    scores, predicted = map(torch.cat, parts)
    terms = criterion(scores, predicted, *truth, divisor=boxes)
    suffixes = ["", *(f"_aux_{layer}" for layer in range(len(scores) - 1))]
    if denoised and meta is not None:
        matched, divisor = _denoising_matches(meta, truth[2], device), boxes * meta["dn_num_group"]
        terms = torch.cat([terms, criterion(*denoised, *truth, matched=matched, divisor=divisor)])
        suffixes += [f"_dn_{layer}" for layer in range(len(denoised[0]))]
    gains = config.weight_loss_vfl, config.weight_loss_bbox, config.weight_loss_giou
    terms = terms * resident(gains, device)
    auxiliary = _layers(scores[1:], predicted[1:]) if config.auxiliary_loss else None
    return terms.sum(), _named(terms, ("loss_vfl", "loss_bbox", "loss_giou"), suffixes), auxiliary


WHOLE_LOSSES: dict[str, Callable[..., Result]] = {
    "ForObjectDetectionLoss": functools.partial(_detr_loss, False),
    "DeformableDetrForObjectDetectionLoss": functools.partial(_detr_loss, True),
    "RTDetrForObjectDetectionLoss": _rt_detr_loss,
}


def is_stock(name: str, function: Callable[..., Result], logits: Tensor, config: Any) -> bool:
    """Whether the library's function of that name computes ours."""
    device, is_rt_detr = logits.device, name == "RTDetrForObjectDetectionLoss"
    boxes = ((0.4, 0.5, 0.7, 0.8),), ((0.6, 0.3, 0.5, 0.3), (0.5, 0.6, 0.2, 0.6))

    def terms(loss: Callable[..., Result], scores: Tensor, predicted: Tensor) -> Tensor:
        labels = [
            {
                "boxes": resident(own, device),
                "class_labels": resident((0,) * len(own), device).long(),
            }
            for own in boxes
        ]
        more: dict[str, Any] = {"outputs_class": scores[1:], "outputs_coord": predicted[1:]}
        if is_rt_detr:  # Its images come first, and its first four queries denoise.
            more = {key: value.transpose(0, 1) for key, value in more.items()}
            noisy = [torch.arange(len(own), device=device) for own in boxes]
            meta = {"dn_positive_idx": noisy, "dn_num_group": 1, "dn_num_split": [4, 8]}
            more |= {"enc_topk_logits": scores[0, :, 4:], "enc_topk_bboxes": predicted[0, :, 4:]}
            more["denoising_meta_values"] = meta if config.auxiliary_loss else None
        total, named, _ = loss(scores[-1], labels, device, predicted[-1], config, **more)
        return torch.stack([total, *(named[key] for key in sorted(named))])

    ours, theirs = (functools.partial(terms, loss) for loss in (WHOLE_LOSSES[name], function))
    rows = config.decoder_layers + 1, 2, 12
    predictions = (-4, 1, (*rows, logits.shape[-1])), (0.1, 0.9, (*rows, 4))
    return agrees(f"transformers' {name}", ours, theirs, device, predictions)


# Losses and Hungarian matching for the DETR family of Hugging Face's transformers.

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
