"""What a launcher needs of a device. A GPU and the simulator each provide it."""

import abc
from typing import Any

from ..._core.types import DType, NumPyArray, Shape
from .language import Kernel
from .views import View

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2  # The same handle is another stream in each thread.


class Driver(abc.ABC):
    """Streams are the CUDA driver's handles. Nothing here waits unless it says so."""

    takes_other_libraries = True
    index = 0
    seconds_between_polls = 0.1  # of the log of faults

    def __init__(self) -> None:
        self.resident: dict[int, tuple[Any, Any]] = {}
        self.idle: dict[Any, list[Any]] = {}  # launchers, by stream

    @abc.abstractmethod
    def enter(self) -> bool:
        """Make this the thread's device. If that changed anything, `leave` must follow."""

    @abc.abstractmethod
    def leave(self) -> None: ...

    def other_device(self, address: int) -> int | None:
        """The GPU that holds this memory, if that is not this one."""
        return None

    @abc.abstractmethod
    def view_of(self, array: Any) -> View:
        """Of a Numba device array."""

    @abc.abstractmethod
    def stream_of(self, stream: Any) -> int:
        """The handle of one of Numba's streams, or for 0 that of its default."""

    @abc.abstractmethod
    def new_stream(self) -> int:
        """One that waits for no other."""

    @abc.abstractmethod
    def new_array(self, shape: Shape, dtype: DType, stream: Any) -> Any:
        """A Numba device array. `stream` is Numba's own object, or 0."""

    @abc.abstractmethod
    def allocate(self, size: int) -> tuple[int, Any]:
        """An address, and an owner whose end frees it once the device has finished with it."""

    @abc.abstractmethod
    def launch(self, stream: int, kernel: Kernel, blocks: int, args: tuple[Any, ...]) -> None: ...

    @abc.abstractmethod
    def launch_plain(
        self, stream: int, dispatcher: Any, blocks: int, args: tuple[Any, ...]
    ) -> None: ...

    @abc.abstractmethod
    def write(self, stream: int, address: int, data: bytes) -> None: ...

    @abc.abstractmethod
    def read(self, stream: int, address: int, host: NumPyArray) -> None:
        """It waits for the stream."""

    @abc.abstractmethod
    def copy(self, stream: int, address: int, source: int, size: int) -> None: ...

    @abc.abstractmethod
    def clear(self, stream: int, address: int, size: int) -> None: ...

    @abc.abstractmethod
    def wait(self, stream: int) -> None: ...

    @abc.abstractmethod
    def order(self, earlier: int, later: int) -> None:
        """What `later` is given from now on runs after what `earlier` has been given so far."""
