"""Launches the mirror kernels."""

import functools
from typing import Any

from .._core.priors import PriorBoxParams
from .._core.types import NumPyArray
from . import mirror_kernels
from .runtime.launch import MirrorKernel

_safe = functools.cache(MirrorKernel)


def mirror_prior_box(nest: PriorBoxParams, out: NumPyArray) -> None:
    boxes, variances = out.reshape(2, -1, 4)
    kernel: Any = getattr(mirror_kernels, nest.name)
    _safe(kernel)(*nest.lists, *nest.settings, boxes.reshape(nest.shape), work=out.size)
    if nest.clip:
        _safe(mirror_kernels.clip)(boxes, work=out.size)
    _safe(mirror_kernels.repeat_variances)(nest.variances, variances, work=out.size)


def mirror_box_iou(boxes1: NumPyArray, boxes2: NumPyArray, out: NumPyArray) -> None:
    _safe(mirror_kernels.paddle_iou)(boxes1, boxes2, out, work=2 * out.size)
