"""The one private name of PyTorch that fastprior uses. It can do without."""

from collections.abc import Callable
from typing import Any


def stream_reader(torch: Any) -> Callable[[int], int]:
    """From a GPU's number to its current stream's handle.

    The public way makes a Stream object, which takes as long as a launch.
    """

    def public(index: int) -> int:
        return int(torch.cuda.current_stream(index).cuda_stream)

    return getattr(torch._C, "_cuda_getCurrentRawStream", public)
