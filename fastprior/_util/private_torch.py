"""The private names of PyTorch that fastprior uses. It can do without each."""

from collections.abc import Callable
from typing import Any


def stream_reader(torch: Any) -> Callable[[int], int]:
    """From a GPU's number to its current stream's handle.

    The public way makes a Stream object, which takes as long as a launch.
    """

    def public(index: int) -> int:
        return int(torch.cuda.current_stream(index).cuda_stream)

    return getattr(torch._C, "_cuda_getCurrentRawStream", public)


def frame_hook_swapper(torch: Any) -> Callable[[object], object]:
    """A function that sets the hook by which `torch.compile` watches this thread's frames.

    It returns the old hook, or None. To only read the hook would be simpler, but in PyTorch 2.6
    that takes a reference away from the result at each call, until Python crashes.
    """
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    return getattr(frames, "set_eval_frame", bool)
