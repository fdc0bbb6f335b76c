"""The same job in torchvision and DALI, called as their users call them.

Each builder does its set-up, then returns the call to time. The peer tests use them too.
"""

import numpy as np

from fastprior.gpu_check import peers


def torchvision_assigner(priors, variances, rule="ssd", positive=0.5, negative=None):
    """Per image: box_iou, a matcher and BoxCoder, as in torchvision's SSD and RetinaNet."""
    import torch

    assign = peers.assignment(torch.tensor(np.asarray(priors)), variances, rule, positive, negative)

    def prepare(boxes, labels):
        images = [list(map(torch.tensor, pair)) for pair in zip(boxes, labels, strict=True)]
        return lambda: [assign(*image) for image in images]

    return prepare


def torchvision_detect(priors, deltas, scores):
    import torch

    return peers.detect(torch.tensor(priors.boxes), *map(torch.as_tensor, (deltas, scores)))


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
