"""Launches the mirror kernels, in Numba's ordinary way."""

from .._core.priors import PriorBoxParams
from . import mirror_kernels
from .runtime.driver import View
from .runtime.launcher import Launcher


def mirror_prior_box(launcher: Launcher, nest: PriorBoxParams, out: View) -> None:
    priors, cells = out.size // 8, nest.shape[0] * nest.shape[1]
    arguments = *map(launcher.upload, nest.lists), *nest.settings, out.prefix(*nest.shape)
    launcher.launch_plain(getattr(mirror_kernels, nest.name), cells, *arguments)
    boxes = out.prefix(priors, 4)
    if nest.clip:
        launcher.launch_plain(mirror_kernels.clip, priors, boxes)
    variances = launcher.upload(nest.variances), View(boxes.stop, boxes.shape, None, out.dtype)
    launcher.launch_plain(mirror_kernels.repeat_variances, priors, *variances)


def mirror_box_iou(launcher: Launcher, boxes1: View, boxes2: View, out: View) -> None:
    launcher.launch_plain(mirror_kernels.paddle_iou, len(boxes1), boxes1, boxes2, out)
