"""The same job in torchvision and DALI, called as their users call them.

Each builder does its set-up, then returns the call to time. The peer tests use them too.
"""

import types

import numpy as np


def torchvision_assigner(priors, variances, rule="ssd", positive=0.5, negative=None, device="cpu"):
    """Per image: box_iou, a matcher and BoxCoder, as in torchvision's SSD and RetinaNet."""
    import torch
    from torchvision.models.detection._utils import BoxCoder, Matcher, SSDMatcher
    from torchvision.ops import box_iou

    anchors = torch.tensor(np.asarray(priors), device=device)
    coder = BoxCoder(tuple(1 / variance for variance in variances))
    if rule == "ssd":
        matcher = SSDMatcher(positive)
    else:
        matcher = Matcher(positive, negative, allow_low_quality_matches=True)

    def assign_image(boxes, labels):
        """`matched` and `labels` for all priors, and deltas for the positive ones alone."""
        classes = torch.zeros(len(anchors), dtype=labels.dtype, device=device)
        if not len(boxes):
            return torch.full((len(anchors),), -1, device=device), classes, torch.zeros((0, 4))
        matched = matcher(box_iou(boxes, anchors))
        positives = torch.where(matched >= 0)[0]
        rows = matched[positives]
        classes[positives] = labels[rows]
        return matched, classes, coder.encode_single(boxes[rows], anchors[positives])

    def prepare(boxes, labels):
        images = [
            [torch.tensor(part, device=device) for part in pair]
            for pair in zip(boxes, labels, strict=True)
        ]
        return lambda: [assign_image(*image) for image in images]

    return prepare


def torchvision_detect(priors, deltas, scores, monkeypatch):
    """SSD.postprocess_detections with the class's defaults, less its softmax."""
    import torch
    from torchvision.models.detection import ssd

    monkeypatch.setattr(ssd.F, "softmax", lambda scores, dim: scores)
    model = types.SimpleNamespace(
        box_coder=ssd.det_utils.BoxCoder((10.0, 10.0, 5.0, 5.0)),
        score_thresh=0.01,
        nms_thresh=0.45,
        topk_candidates=400,
        detections_per_img=200,
    )
    head = {"bbox_regression": torch.as_tensor(deltas), "cls_logits": torch.as_tensor(scores)}
    anchors = [torch.tensor(priors.boxes, device=head["cls_logits"].device)] * len(deltas)
    return lambda: ssd.SSD.postprocess_detections(model, head, anchors, [(300, 300)] * len(deltas))


def dali_assigner(priors, variances, batch_size, threads, positive=0.5):
    """DALI's CPU box_encoder in a synchronous pipeline. Priors and boxes are normalized."""
    from nvidia.dali import Pipeline, fn
    from nvidia.dali.tensors import TensorListCPU

    pipeline = Pipeline(
        batch_size, threads, None, exec_async=False, exec_pipelined=False, prefetch_queue_depth=1
    )
    with pipeline:
        inputs = (fn.external_source(name=name, no_copy=True) for name in ("boxes", "labels"))
        anchors = np.ravel(priors).tolist()
        pipeline.set_outputs(
            *fn.box_encoder(
                *inputs, anchors=anchors, criteria=positive, offset=True, stds=variances
            )
        )
    pipeline.build()

    def prepare(boxes, labels):
        from nvidia.dali.tensors import TensorCPU

        arrays = {"boxes": boxes, "labels": [np.asarray(part, np.int32) for part in labels]}
        feed = {name: TensorListCPU(list(map(TensorCPU, parts))) for name, parts in arrays.items()}
        return lambda keep=arrays: pipeline.run(**feed)

    return prepare
