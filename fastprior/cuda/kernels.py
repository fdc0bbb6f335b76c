"""The entry points: those of `fastprior.cpu`, with a launcher in front."""

from typing import Any

from .._core.kernels import Kernels
from .._util.process import import_late
from .runtime.driver import View
from .runtime.launcher import Launcher


class CudaKernels(Launcher, Kernels[View]):
    @classmethod
    def load(cls, module: str, name: str) -> Any:
        return getattr(import_late(f"{__package__}.{module}"), name)
