"""A real GPU, through the CUDA driver. A launch packs addresses and sizes once, and is one call."""

import functools
import struct
from typing import Any, NamedTuple

from cuda.bindings import driver as api
from numba import cuda

from ..._core.records import Array
from . import numba_internals
from .compiler import code_for
from .driver import LEGACY_STREAM, PER_THREAD_STREAM, Driver
from .language import Kernel
from .packing import PARAMETERS, Flatten, flattener, layout_of
from .views import DType, Shape, View


class _Variant(NamedTuple):
    function: Any
    layout: struct.Struct


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise RuntimeError(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


def _load(kernel: Kernel, args: tuple[Any, ...]) -> Any:
    device, version = cuda.get_current_device(), _checked(api.cuDriverGetVersion())
    entry, code = code_for(kernel, args, f"{device.name} {device.compute_capability} {version}")
    _loaded_code.append(code)
    # A library belongs to no context, so it outlives `cuda.close()`.
    library = _checked(api.cuLibraryLoadData(code, None, None, 0, None, None, 0))
    return api.CUfunction(int(_checked(api.cuLibraryGetKernel(library, entry.encode()))))


class Gpu(Driver):
    def __init__(self, index: int) -> None:
        super().__init__()
        _checked(api.cuInit(0))
        device = _checked(api.cuDeviceGet(index))
        self._context = _checked(api.cuDevicePrimaryCtxRetain(device))
        self._handle = int(self._context)
        self._kernels: dict[Kernel, tuple[Flatten, dict[Any, _Variant]]] = {}
        self._canary = None

    def enter(self) -> bool:
        if int(api.cuCtxGetCurrent()[1]) == self._handle:
            return False
        _checked(api.cuCtxPushCurrent(self._context))
        return True

    def leave(self) -> None:
        _checked(api.cuCtxPopCurrent())

    def view_of(self, array: Any) -> View:
        address = array.device_ctypes_pointer.value or 0
        return View(address, array.shape, array.strides, array.dtype, array)

    def stream_of(self, stream: Any) -> int:
        if stream and int(stream):
            return int(stream)
        return PER_THREAD_STREAM if cuda.config.CUDA_PER_THREAD_DEFAULT_STREAM else LEGACY_STREAM

    def new_array(self, shape: Shape, dtype: DType, stream: Any) -> Any:
        numba_internals.trim_shape_caches()
        return cuda.device_array(shape, dtype, stream=stream)

    def allocate(self, size: int) -> tuple[int, Any]:
        self._canary = self._canary or numba_internals.on_context_reset(self._forget)
        owner = cuda.current_context().memalloc(size)
        return owner.device_ctypes_pointer.value, owner

    def _forget(self) -> None:
        self._canary = None
        self.resident.clear()
        self.idle.clear()

    def launch(self, stream: int, kernel: Kernel, blocks: int, args: tuple[Any, ...]) -> None:
        if kernel not in self._kernels:
            self._kernels.setdefault(kernel, (flattener(args), {}))
        flatten, variants = self._kernels[kernel]
        kinds, values = flatten(args)
        variant = variants.get(kinds)
        if variant is None:
            with numba_internals.compiler_lock:  # Threads that arrive together compile once.
                variant = variants.get(kinds) or _Variant(_load(kernel, args), layout_of(values))
                variants[kinds] = variant
        variant.layout.pack_into(PARAMETERS.values, 0, *values)
        function, threads, table = variant.function, kernel.threads, PARAMETERS.table
        _checked(api.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, table, 0))

    def write(self, stream: int, address: int, data: bytes) -> None:
        # From pageable memory the driver takes a copy before it returns.
        _checked(api.cuMemcpyHtoDAsync(address, data, len(data), stream))

    def read(self, stream: int, address: int, host: Array) -> None:
        _checked(api.cuMemcpyDtoHAsync(host, address, host.nbytes, stream))
        self.wait(stream)  # Where the GPU can reach pageable memory, the copy need not have.

    def copy(self, stream: int, address: int, source: int, size: int) -> None:
        _checked(api.cuMemcpyDtoDAsync(address, source, size, stream))

    def clear(self, stream: int, address: int, size: int) -> None:
        _checked(api.cuMemsetD8Async(address, 0, size, stream))

    def wait(self, stream: int) -> None:
        _checked(api.cuStreamSynchronize(stream))

    def order(self, earlier: int, later: int) -> None:
        event = _checked(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            _checked(api.cuEventRecord(event, earlier))
            _checked(api.cuStreamWaitEvent(later, event, 0))
        finally:
            api.cuEventDestroy(event)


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
