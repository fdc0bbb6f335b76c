"""The assigners of Ultralytics, transformers, mmdetection and torchvision, run on a `Case`.

Their tensors lie on the device that is PyTorch's default when `original` is called.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from . import scenes

# Ultralytics would look for a network, and write its settings into the user's home.
os.environ["YOLO_OFFLINE"] = "1"
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())
# mmdetection imports mmcv's compiled operators, which mmcv-lite lacks and no assigner calls.
sys.modules.setdefault("mmcv._ext", mock.NonCallableMock(__spec__=ModuleSpec("mmcv._ext", None)))


class Original(NamedTuple):
    library: str
    call: Callable  # on tensors that were made beforehand
    read: Callable  # from what it returns to `matched` and `quality`; None where it has none


@contextlib.contextmanager
def stable_topk():
    """PyTorch's leaves ties open. This one gives them to the lowest index."""

    def topk(values, k, dim=-1, largest=True, **_):
        ranked = torch.sort(values, dim=dim, descending=largest, stable=True)
        return torch.return_types.topk([p.narrow(dim, 0, int(k)).contiguous() for p in ranked])

    with mock.patch.object(torch, "topk", topk), mock.patch.object(torch.Tensor, "topk", topk):
        yield


def expected(case):
    with stable_topk():
        peer = original(case)
        return peer.read(peer.call())


def differences(case, ours):
    """How many matches differ from the original's, and the most that another's quality does."""
    matched, quality = expected(case)
    same = matched == ours.matched
    error = 0 if quality is None else np.abs(quality - ours.quality)[same].max(initial=0)
    return int((~same).sum()), float(error)


def original(case):
    if case.name in scenes.HUNGARIAN:
        return _transformers(case)
    makers = {"task-aligned": _ultralytics, "end-to-end": _ultralytics, "fcos": _torchvision}
    return makers.get(case.name, _mmdet)(case)


def padded(case):
    """Labels, boxes and a mask, as Ultralytics' loss makes them."""
    table = torch.zeros(len(case.boxes), max(map(len, case.boxes)), 6)
    for rows, boxes, labels in zip(table, case.boxes, case.labels, strict=True):
        rows[: len(boxes)] = torch.tensor(np.column_stack([labels, boxes, np.ones(len(boxes))]))
    return table.split([1, 4, 1], dim=2)


def ultralytics_arguments(case):
    """Those that build its assigner, and those of a call."""
    get = case.settings.get
    scores, predicted = (torch.as_tensor(case.inputs[name]) for name in ("scores", "predicted"))
    strides = [grid.step[0] for grid in case.priors.levels]
    settings = get("top_k", 10), scores.shape[2], get("alpha", 0.5), get("beta", 6.0), strides
    points = torch.as_tensor(scenes.points_and_strides(case.priors)[0])
    return (*settings, 1e-9, get("final_k")), (scores, predicted, points, *padded(case))


def _ultralytics(case):
    from ultralytics.utils.tal import TaskAlignedAssigner

    def read(result):
        _, _, scores, positive, index = result
        return torch.where(positive, index, -1).cpu().numpy(), scores.amax(2).cpu().numpy()

    settings, arguments = ultralytics_arguments(case)
    assigner = TaskAlignedAssigner(*settings)
    return Original("Ultralytics", lambda: assigner(*arguments), read)


def _transformers(case):
    from transformers.loss.loss_for_object_detection import HungarianMatcher
    from transformers.loss.loss_rt_detr import RTDetrHungarianMatcher

    get = case.settings.get
    weights = get("class_weight", 2), get("l1_weight", 5), get("giou_weight", 2)
    matcher = HungarianMatcher(*weights)
    if case.name == "focal":  # The quicker of its two focal matchers.
        names = (
            f"matcher_{name}" for name in ("class_cost", "bbox_cost", "giou_cost", "alpha", "gamma")
        )
        values = *weights, get("focal_alpha", 0.25), get("focal_gamma", 2.0)
        config = SimpleNamespace(use_focal_loss=True, **dict(zip(names, values, strict=True)))
        matcher = RTDetrHungarianMatcher(config)
    logits, predicted = (torch.as_tensor(case.inputs[name]) for name in ("scores", "predicted"))
    targets = [
        {"boxes": torch.as_tensor(boxes), "class_labels": torch.as_tensor(labels)}
        for boxes, labels in zip(case.boxes, case.labels, strict=True)
    ]

    def read(pairs):
        matched = np.full(logits.shape[:2], -1)
        for row, (queries, boxes) in zip(matched, pairs, strict=True):
            row[queries.cpu().numpy()] = boxes.cpu().numpy()
        return matched, None

    outputs = {"logits": logits, "pred_boxes": predicted}
    return Original("transformers", lambda: matcher(outputs, targets), read)


def _torchvision(case):
    from torchvision.models.detection import FCOS

    model = SimpleNamespace(
        center_sampling_radius=case.settings.get("radius", 1.5),
        head=SimpleNamespace(compute_loss=lambda *arguments: arguments[-1]),
    )
    targets = [{"boxes": torch.as_tensor(boxes)} for boxes in case.boxes]
    anchors = [torch.tensor(case.priors.boxes)] * len(targets)
    counts = np.diff(case.priors.level_offsets).tolist()
    return Original(
        "torchvision",
        lambda: FCOS.compute_loss(model, targets, None, anchors, counts),
        lambda matched: (torch.stack(matched).cpu().numpy(), None),
    )


def mmdet_assigner(case, module):
    get, ignoring = case.settings.get, {"ignore_iof_thr": case.settings.get("ignore_iof") or -1}
    if case.name == "atss":
        return module.ATSSAssigner(get("top_k", 9), **ignoring)
    if case.name == "simota":
        weights = get("iou_weight", 3.0), get("class_weight", 1.0)
        return module.SimOTAAssigner(get("radius", 2.5), get("top_k", 10), *weights)
    if case.name == "soft-label":
        settings = get("radius", 3.0), get("top_k", 13), get("iou_weight", 3.0)
        return module.DynamicSoftLabelAssigner(*settings)
    thresholds = get("positive", 0.5), get("negative", 0.4), get("min_positive", 0.0)
    rescue = get("rescue", "all")
    return module.MaxIoUAssigner(
        *thresholds, rescue == "all", match_low_quality=rescue is not None, **ignoring
    )


def mmdet_arguments(case):
    """For each image, the keywords of `assign`."""
    from mmengine.structures import InstanceData

    def instances(**arrays):
        return InstanceData(**{name: torch.tensor(array) for name, array in arrays.items()})

    for image, (boxes, labels) in enumerate(zip(case.boxes, case.labels, strict=True)):
        own = {name: value[image] for name, value in case.inputs.items()}
        keywords = {"gt_instances": instances(bboxes=boxes, labels=labels)}
        if "scores" in own:
            points, strides = scenes.points_and_strides(case.priors)
            priors = np.column_stack([points, strides, strides])
            found = instances(priors=priors, scores=own["scores"], bboxes=own["predicted"])
        else:
            found = instances(priors=own["priors"] if "priors" in own else np.asarray(case.priors))
        if "regions" in own:
            keywords["gt_instances_ignore"] = instances(bboxes=own["regions"])
        if case.name == "atss":
            keywords["num_level_priors"] = np.diff(case.priors.level_offsets).tolist()
        yield keywords | {"pred_instances": found}


def _mmdet(case):
    from mmdet.models.task_modules import assigners

    def read(results):
        matched = torch.stack([result.gt_inds for result in results]) - 1
        overlaps = torch.stack([result.max_overlaps for result in results])
        return matched.cpu().numpy(), overlaps.clamp(min=0).cpu().numpy()

    assigner, images = mmdet_assigner(case, assigners), list(mmdet_arguments(case))
    return Original("mmdetection", lambda: [assigner.assign(**image) for image in images], read)
