"""A kernel's arguments as the flat parameters that the driver takes."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .views import SPAN, View

# Gives what decides the compiled variant, and the parameters.
Flatten = Callable[[tuple[Any, ...]], tuple[tuple[Any, ...], tuple[Any, ...]]]

_MOST = 256
# Each parameter has eight bytes to itself, so one table of addresses serves every kernel.
_FORMATS: dict[Any, str] = {
    bool: "?7x",
    np.bool_: "?7x",
    np.float32: "f4x",
    np.float64: "d",
    float: "d",
    bytes: f"{SPAN.size}s",
}


class _Parameters(threading.local):
    def __init__(self) -> None:
        self.values = (ctypes.c_uint64 * _MOST)()
        first = ctypes.addressof(self.values)
        self._addresses = (ctypes.c_uint64 * _MOST)(*range(first, first + 8 * _MOST, 8))
        self.table = ctypes.addressof(self._addresses)


PARAMETERS = _Parameters()


def layout_of(parameters: tuple[Any, ...]) -> struct.Struct:
    return struct.Struct("<" + "".join(_FORMATS.get(type(value), "q") for value in parameters))


def flattener(args: tuple[Any, ...]) -> Flatten:
    """For arguments nested like these. Written out, since a walk takes three times as long."""
    names = (f"a{i}" for i in itertools.count())
    kinds: list[str] = []
    parameters: list[str] = []

    def pattern(arg: Any) -> str:
        if isinstance(arg, tuple):
            return "(" + "".join(f"{pattern(part)}, " for part in arg) + ")"
        name = next(names)
        if type(arg) is not int:  # Most are. A float in its place would fail to be packed.
            kinds.append(f"{name}.dtype" if type(arg) is View else f"type({name})")
        parameters.append(f"{name}.span" if type(arg) is View else name)
        return name

    unpack, made = pattern(args), dict[str, Flatten]()
    result = f"({''.join(f'{kind}, ' for kind in kinds)}), ({', '.join(parameters)},)"
    exec(f"def flatten(args):\n {unpack} = args\n return {result}", made)
    return made["flatten"]
