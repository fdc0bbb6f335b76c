"""`SetLoss` in place of transformers' loss functions, with their arguments and their results."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.loss.loss_for_object_detection import ImageLoss

from ..assign.hungarian import HungarianAssigner
from ..losses import SetLoss
from ._losses import agrees, resident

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
