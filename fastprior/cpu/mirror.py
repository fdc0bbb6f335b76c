"""Launches the mirror kernels."""

from .._core.priors import PriorBoxParams
from .._core.types import NumPyArray
from . import mirror_kernels
from .runtime.launch import MirrorKernel

_KERNELS = {
    name: MirrorKernel(getattr(mirror_kernels, name))
    for name in (
        "bigdl_float",
        "bigdl_double",
        "mindspore",
        "bolt",
        "clip",
        "repeat_variances",
        "paddle_iou",
    )
}


def mirror_prior_box(nest: PriorBoxParams, out: NumPyArray) -> None:
    boxes, variances = out.reshape(2, -1, 4)
    _KERNELS[nest.name](*nest.lists, *nest.settings, boxes.reshape(nest.shape), work=out.size)
    if nest.clip:
        _KERNELS["clip"](boxes, work=out.size)
    _KERNELS["repeat_variances"](nest.variances, variances, work=out.size)


def mirror_box_iou(boxes1: NumPyArray, boxes2: NumPyArray, out: NumPyArray) -> None:
    _KERNELS["paddle_iou"](boxes1, boxes2, out, work=2 * out.size)
