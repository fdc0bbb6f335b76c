"""Device memory in the simulator: the host's, with every index checked."""

import ctypes
from typing import Any

import numpy as np

from ..._core.types import NumPyArray


class SimulatedSpan:
    """`values` is all the memory that it may touch, and `origin` the index of its first element."""

    def __init__(self, values: NumPyArray, origin: int, length: int, width: int) -> None:
        self.values, self.origin, self.length, self.width = values, origin, length, width
        self.dtype, self.size = values.dtype, length * width
        self.address: int = values.ctypes.data + origin * values.itemsize

    def _position(self, index: Any) -> int:
        flat = index[0] * self.width + index[1] if type(index) is tuple else index
        if (position := self.origin + int(flat)) < 0:
            raise IndexError(f"index {index} is out of bounds")
        return position

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        value = self.values[self._position(index)]
        # Compiled integer arithmetic is 64-bit, whatever was loaded.
        return value if self.dtype.kind == "f" else int(value)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.values[self._position(index)] = value


def host_memory(start: int, stop: int, dtype: Any) -> NumPyArray:
    return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), dtype)
