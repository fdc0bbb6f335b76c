"""Compiles every CUDA kernel to PTX without a GPU, and prints the result as JSON.

The public calls run through a driver that compiles and does not launch, so the argument types are
those of real calls. Needs the simulator off. Usage: python -m tests.cuda.compile_kernels DTYPE
"""

import importlib
import json
import math
import pkgutil
import sys
from types import ModuleType, SimpleNamespace

import numba
import numpy as np
from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.extending import overload

import fastprior
from fastprior._core import boxes as coding
from fastprior._inputs import devices as choose
from fastprior.cuda.runtime import compiler, launcher
from fastprior.cuda.runtime.driver import View
from fastprior.cuda.runtime.language import Kernel
from fastprior.cuda.runtime.simulator import Simulator
from fastprior.jobs import cuda_samples, warmup

CAPABILITY = (7, 5)


class DeviceArray:
    __cuda_ndarray__, stream = True, 0

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        return getattr(self.host, name)


class CompileOnly(Simulator):
    def __init__(self):
        super().__init__()
        self.compiled = {}

    def new_array(self, shape, dtype, stream):
        return DeviceArray(np.ones(shape, dtype))

    def launch(self, stream, kernel, blocks, args):
        with compiler.compiling():
            key = name_of(kernel), compiler.signature_of(args)
            if key not in self.compiled:
                self.compiled[key], _ = cuda.compile_ptx(kernel.function, key[1], cc=CAPABILITY)

    def launch_plain(self, stream, kernel, blocks, args):
        hosts = [np.empty(a.shape, a.dtype) if type(a) is View else a for a in args]
        with compiler.compiling():
            key = name_of(kernel), tuple(map(numba.typeof, hosts))
            self.compiled[key], _ = cuda.compile_ptx(kernel.py_func, key[1], cc=CAPABILITY)

    def allocate(self, size):
        address, owner = super().allocate(size)
        owner[:] = 0
        return address, owner


def name_of(kernel):
    function = kernel.function if type(kernel) is Kernel else kernel.py_func
    return f"{function.__module__.removeprefix('fastprior.cuda.')}.{function.__name__}"


def all_kernels():
    names = [m.name for m in pkgutil.walk_packages(fastprior.cuda.__path__, "fastprior.cuda.")]
    modules = [importlib.import_module(name) for name in names if ".runtime" not in name]
    kinds = Kernel, dispatcher.CUDADispatcher
    return {name_of(v) for module in modules for v in vars(module).values() if type(v) in kinds}


def without_log():
    """Its library code is fused, and need not be exact. What surrounds it must be."""

    def stand_in(x):
        return x

    overload(stand_in, target="cuda")(lambda x: lambda x: -x)
    coding.math = ModuleType("math_without_log")
    vars(coding.math).update(vars(math), __name__="math_without_log", log=stand_in)


def call_everything(dtype):
    for job in [job for job in warmup.JOBS if dtype == "float32" or job not in warmup.FLOAT32_JOBS]:
        cuda_samples.launch_all(job, choose.named_backend("cuda"), dtype)
    boxes = DeviceArray(np.ones((2, 4), dtype))
    fastprior.mirror.box_iou(boxes, boxes, fastprior.box_iou(boxes, boxes))
    for dialect in ("bigdl", "mindspore", "bolt"):
        layer = fastprior.PriorBox(30, 60, 2, image_size=9, clip=dialect == "bolt", dialect=dialect)
        fastprior.mirror.prior_box(layer, 2, layer.generate(2, dtype=dtype, device="cuda"))
    if dtype == "float32":
        layer.generate(2, dtype="float16", device="cuda")


if __name__ == "__main__":
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=CAPABILITY)
    driver = CompileOnly()
    launcher._drivers, choose.require_cuda = lambda: lambda index: driver, lambda: None
    # No kernel runs, so nothing is found, and those that write results would get no blocks.
    launcher.Launcher.launch = lambda own, kernel, _, *args: driver.launch(0, kernel, 1, args)
    without_log()
    call_everything(sys.argv[1])
    compiled = [{"kernel": name, "ptx": ptx} for (name, _), ptx in driver.compiled.items()]
    print(json.dumps({"kernels": sorted(all_kernels()), "compiled": compiled}))
