"""The CUDA back end. Private."""

from typing import TYPE_CHECKING

from .._util.process import import_late

if TYPE_CHECKING:  # Tools that freeze a program find its modules by their imports.
    from . import anchor, boxes, decoding, losses, mirror, overlaps, priors, suppression
    from .kernels import CudaKernels as CudaKernels
    from .matchers import run
    from .postprocess import masks, rotated, walk
else:

    def __getattr__(name: str) -> object:
        """An import at the top would deadlock with a thread that starts from one of the modules."""
        if name != "CudaKernels":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_late(f"{__name__}.kernels").CudaKernels
