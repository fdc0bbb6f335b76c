"""The CPU back end. Private."""

from typing import TYPE_CHECKING, Any

from .._core.kernels import Kernels
from .._core.types import NumPyArray
from .._util.process import import_late

if TYPE_CHECKING:  # Tools that freeze a program find its modules by their imports.
    from . import anchor, boxes, decoding, losses, mirror, overlaps, priors, suppression
    from .matchers import run
    from .postprocess import masks, rotated, walk


class CpuKernels(Kernels[NumPyArray]):
    @classmethod
    def load(cls, module: str, name: str) -> Any:
        return staticmethod(getattr(import_late(f"{__name__}.{module}"), name))
