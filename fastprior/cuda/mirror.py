"""Launches the mirror kernels, in Numba's ordinary way."""

from .._core.priors import MirrorNest
from .._core.types import Array
from . import mirror_kernels
from .runtime.launcher import Launcher
from .runtime.views import View


def mirror_prior_box(launcher: Launcher, nest: MirrorNest, out: Array) -> None:
    priors, cells = out.size // 8, nest.shape[0] * nest.shape[1]
    arguments = *map(launcher.upload, nest.lists), *nest.settings, out.prefix(*nest.shape)
    launcher.launch_plain(getattr(mirror_kernels, nest.name), cells, *arguments)
    boxes = out.prefix(priors, 4)
    if nest.clip:
        launcher.launch_plain(mirror_kernels.clip, priors, boxes)
    variances = launcher.upload(nest.variances), View(boxes.stop, boxes.shape, None, out.dtype)
    launcher.launch_plain(mirror_kernels.repeat_variances, priors, *variances)


def mirror_box_iou(launcher: Launcher, boxes1: Array, boxes2: Array, out: Array) -> None:
    launcher.launch_plain(mirror_kernels.paddle_iou, len(boxes1), boxes1, boxes2, out)
