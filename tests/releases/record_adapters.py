"""Records a pickle of a model with each adapter installed, and of each adapter's classes.

In a checkout of the release, with the peers: python -m tests.releases.record_adapters FILE.xz
"""

import lzma
import pickle
import sys
from pathlib import Path

import numpy as np
import transformers

from fastprior.adapters import torchvision as torchvision_adapter
from fastprior.adapters import transformers as transformers_adapter
from fixtures import models

NAMES = ["yolov8n", "detr", "ssd", "retinanet", "fcos", "faster_rcnn", "yolox"]
BATCH = [np.float32([[9, 9, 40, 50]])] * 2, [np.array([3])] * 2, (64, 64)


def installed(name):
    """Its weights are zeros, which compress to nothing."""
    trainee = models.build(name)
    trainee.install()
    trainee.step(*BATCH)
    trainee.model.zero_grad()
    for tensor in trainee.model.state_dict().values():
        tensor.zero_()
    return trainee.model


if __name__ == "__main__":
    made = {name: installed(name) for name in NAMES}
    made["matchers"] = [
        transformers_adapter.HungarianMatcher(1, 5, 2),
        transformers_adapter.DeformableDetrHungarianMatcher(1, 5, 2),
        transformers_adapter.RTDetrHungarianMatcher(transformers.RTDetrConfig()),
        torchvision_adapter.Matcher(0.5, 0.4, True),
        torchvision_adapter.SSDMatcher(0.5),
    ]
    Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(made)))
