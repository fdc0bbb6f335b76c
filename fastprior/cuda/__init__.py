"""The CUDA back end. Its entry points are those of `fastprior.cpu`, with a launcher in front."""

import importlib
from typing import TYPE_CHECKING, Any

from .._core.kernels import Kernels
from .runtime.driver import View
from .runtime.launcher import Launcher

if TYPE_CHECKING:  # Tools that freeze a program find its modules by their imports.
    from . import anchor, boxes, decoding, losses, mirror, overlaps, priors, suppression
    from .matchers import run
    from .postprocess import masks, rotated, walk


class CudaKernels(Launcher, Kernels[View]):
    @classmethod
    def load(cls, module: str, name: str) -> Any:
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
