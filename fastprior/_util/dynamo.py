"""Keeps `torch.compile` out of fastprior's calls. It would trace NumPy, and Numba's compiler."""

import functools
import sys
from typing import Any, cast

from .._core.math.arithmetic import Function
from .private_torch import frame_hook_swapper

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
