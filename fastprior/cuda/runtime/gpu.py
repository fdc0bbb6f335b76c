"""A real GPU, through the CUDA driver."""

import collections
import ctypes
import functools
import itertools
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as api
from numba import cuda

from ..._core.types import DType, NumPyArray, Shape
from . import numba_internals
from .compiler import code_for, compiling
from .driver import LEGACY_STREAM, PER_THREAD_STREAM, SPAN, Driver, View
from .language import THREADS, Kernel

# A kernel's arguments as the flat parameters that the driver takes.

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


# A real GPU, through the CUDA driver. A launch packs addresses and sizes once, and is one call.


class _Variant(NamedTuple):
    function: Any
    layout: struct.Struct


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise RuntimeError(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


def _with_free_memory(allocate: Callable[[], Any]) -> Any:
    """PyTorch and CuPy keep the memory that they have freed, which may be all of it."""
    for is_last in (False, True):
        try:
            return allocate()
        except Exception as error:  # The driver's errors have no public class.
            if not (isinstance(error, MemoryError) or "OUT_OF_MEMORY" in str(error)):
                raise
            if is_last:
                raise MemoryError("the GPU has too little free memory for this call") from None
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


def _load(kernel: Kernel, args: tuple[Any, ...]) -> Any:
    device, version = cuda.get_current_device(), _checked(api.cuDriverGetVersion())
    entry, code = code_for(kernel, args, f"{device.name} {device.compute_capability} {version}")
    _loaded_code.append(code)
    # A library belongs to no context, so it outlives `cuda.close()`.
    library = _with_free_memory(
        lambda: _checked(api.cuLibraryLoadData(code, None, None, 0, None, None, 0))
    )
    return api.CUfunction(int(_checked(api.cuLibraryGetKernel(library, entry.encode()))))


def _device_array(view: View) -> Any:
    numba_internals.trim_shape_caches()
    described = {"shape": view.shape, "typestr": view.dtype.str, "data": (view.address, False)}
    return cuda.from_cuda_array_interface({**described, "version": 3}, sync=False)


class Gpu(Driver):
    def __init__(self, index: int) -> None:
        super().__init__()
        _checked(api.cuInit(0))
        device = _checked(api.cuDeviceGet(index))
        self._context = _checked(api.cuDevicePrimaryCtxRetain(device))
        self._handle = int(self._context)
        self._kernels: dict[tuple[Kernel, type], tuple[Flatten, dict[Any, _Variant]]] = {}
        self._canary = None
        self.index, self._is_alone = index, _checked(api.cuDeviceGetCount()) == 1
        self._uploads: collections.deque[tuple[Any, bytes]] = collections.deque()
        self._uploads_lock = threading.Lock()

    def enter(self) -> bool:
        if int(api.cuCtxGetCurrent()[1]) == self._handle:
            return False
        _checked(api.cuCtxPushCurrent(self._context))
        return True

    def leave(self) -> None:
        _checked(api.cuCtxPopCurrent())

    def other_device(self, address: int) -> int | None:
        if self._is_alone:
            return None
        attributes = api.CUpointer_attribute
        failed, index = api.cuPointerGetAttribute(
            attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
        )
        if failed or index == self.index:
            return None
        is_managed = api.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_IS_MANAGED, address)[
            1
        ]
        return None if is_managed else int(index)

    def view_of(self, array: Any) -> View:
        address = array.device_ctypes_pointer.value or 0
        return View(address, array.shape, array.strides, array.dtype, array)

    def stream_of(self, stream: Any) -> int:
        if stream and int(stream):
            return int(stream)
        return PER_THREAD_STREAM if cuda.config.CUDA_PER_THREAD_DEFAULT_STREAM else LEGACY_STREAM

    def new_stream(self) -> int:
        return int(_checked(api.cuStreamCreate(api.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def new_array(self, shape: Shape, dtype: DType, stream: Any) -> Any:
        numba_internals.trim_shape_caches()
        return _with_free_memory(lambda: cuda.device_array(shape, dtype, stream=stream))

    def allocate(self, size: int) -> tuple[int, Any]:
        self._canary = self._canary or _with_free_memory(
            lambda: numba_internals.on_context_reset(self._forget)
        )
        owner = _with_free_memory(lambda: cuda.current_context().memalloc(size))
        return owner.device_ctypes_pointer.value, owner

    def _forget(self) -> None:
        self._canary = None
        self.resident.clear()
        self.idle.clear()
        self._uploads.clear()

    def launch(self, stream: int, kernel: Kernel, blocks: int, args: tuple[Any, ...]) -> None:
        key = kernel, type(args[0])  # Some kernels take one of several records.
        flatten, variants = self._kernels.get(key) or self._kernels.setdefault(
            key, (flattener(args), {})
        )
        kinds, values = flatten(args)
        variant = variants.get(kinds)
        if variant is None:
            with numba_internals.compiler_lock:  # Threads that arrive together compile once.
                variant = variants.get(kinds) or _Variant(_load(kernel, args), layout_of(values))
                variants[kinds] = variant
        variant.layout.pack_into(PARAMETERS.values, 0, *values)
        function, threads, table = variant.function, kernel.threads, PARAMETERS.table
        _checked(api.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, table, 0))

    def launch_plain(
        self, stream: int, dispatcher: Any, blocks: int, args: tuple[Any, ...]
    ) -> None:
        arrays = [_device_array(arg) if type(arg) is View else arg for arg in args]
        with compiling():  # Numba warns of a grid of under 128 blocks.
            dispatcher[max(blocks, 128), THREADS, cuda.external_stream(stream)](*arrays)

    def write(self, stream: int, address: int, data: bytes) -> None:
        _checked(api.cuMemcpyHtoDAsync(address, data, len(data), stream))
        # The driver usually copies pageable memory at once, but does not promise to.
        done = self._recorded_event(stream)
        with self._uploads_lock:
            uploads = self._uploads
            while (
                uploads and api.cuEventQuery(uploads[0][0])[0] != api.CUresult.CUDA_ERROR_NOT_READY
            ):
                api.cuEventDestroy(uploads.popleft()[0])
            uploads.append((done, data))

    def read(self, stream: int, address: int, host: NumPyArray) -> None:
        _checked(api.cuMemcpyDtoHAsync(host, address, host.nbytes, stream))
        self.wait(stream)  # Where the GPU can reach pageable memory, the copy need not have.

    def copy(self, stream: int, address: int, source: int, size: int) -> None:
        _checked(api.cuMemcpyDtoDAsync(address, source, size, stream))

    def clear(self, stream: int, address: int, size: int) -> None:
        _checked(api.cuMemsetD8Async(address, 0, size, stream))

    def wait(self, stream: int) -> None:
        _checked(api.cuStreamSynchronize(stream))

    def order(self, earlier: int, later: int) -> None:
        event = self._recorded_event(earlier)
        try:
            _checked(api.cuStreamWaitEvent(later, event, 0))
        finally:
            api.cuEventDestroy(event)

    def _recorded_event(self, stream: int) -> Any:
        event = _checked(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        _checked(api.cuEventRecord(event, stream))
        return event


_loaded_code: list[bytes] = []  # The driver may load it lazily, at the first launch.
_by_context: dict[int, Gpu] = {}
_numbered = functools.cache(Gpu)


def gpu(index: int | None) -> Gpu:
    """Without an index, Numba's current one."""
    if index is not None:
        return _numbered(index)
    failed, context = api.cuCtxGetCurrent()
    found = None if failed else _by_context.get(int(context))
    if found is None:
        found = _numbered(cuda.current_context().device.id)
        _by_context[found._handle] = found
    return found
