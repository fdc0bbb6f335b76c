"""Living beside PyTorch: its private names, and `torch.compile`."""

import functools
import sys
from collections.abc import Callable
from typing import Any, cast

from .._core.arithmetic import Function

# The private names of PyTorch that fastprior uses. It can do without each.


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


# Keeps `torch.compile` out of fastprior's calls. It would trace NumPy, and Numba's compiler.

_modules = sys.modules
_swappers: list[Any] = []


def uncompiled(function: Function) -> Function:
    """In a compiled function the call is a graph break. Elsewhere it costs a lookup."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in _modules:
            compiler = _modules["torch"].compiler
            if compiler.is_dynamo_compiling():
                return compiler.disable(function)(*args, **keywords)
            if not _swappers:
                _swappers.append(compiler.disable(frame_hook_swapper)(_modules["torch"]))
            if (hook := _swappers[0](None)) is not None:
                _swappers[0](hook)  # The compiler passed over this frame, but not the next.
                return compiler.disable(function)(*args, **keywords)
        return function(*args, **keywords)

    return cast(Function, call)
