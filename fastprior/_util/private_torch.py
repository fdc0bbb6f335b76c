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


def compiled_code_probe(torch: Any) -> Callable[[], object]:
    """A function that gives None unless `torch.compile` is watching this thread's frames."""
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    return getattr(frames, "get_eval_frame_callback", object)
