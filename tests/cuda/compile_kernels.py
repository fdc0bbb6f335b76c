"""Compiles every CUDA kernel to PTX without a GPU, and prints the result as JSON.

It runs the real entry points on NumPy arrays with a launcher that compiles and does not launch,
so the argument types are those of real calls. Needs the simulator off.
"""

import importlib
import json
import math
import pkgutil
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.extending import overload
from numba.cuda.typing.typeof import typeof

import fastprior
from fastprior._core import coding
from fastprior._inputs import arrays
from fastprior.cuda import _copy

CAPABILITY = (7, 5)
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=CAPABILITY)
compiled, label = {}, None


def compile_launch(kernel, blocks, *args, threads=None):
    signature = tuple(map(typeof, args))
    if (kernel, signature) not in compiled:
        ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=CAPABILITY)
        compiled[kernel, signature] = {"kernel": name_of(kernel), "dtype": label, "ptx": ptx}


def name_of(kernel):
    return f"{kernel.py_func.__module__.rpartition('.')[2]}.{kernel.py_func.__name__}"


def without_log():
    """Its library code is fused, and need not be exact. What surrounds it must be."""

    def stand_in(x):
        return x

    overload(stand_in, target="cuda")(lambda x: lambda x: -x)
    coding.math = ModuleType("math_without_log")
    vars(coding.math).update(vars(math), __name__="math_without_log", log=stand_in)


def call_everything(dtype):
    boxes = np.array([[0, 0, 1, 1], [0, 0, 2, 2]], dtype)
    for dialect in ("bigdl", "paddle"):
        layer = fastprior.PriorBox(30, 60, 2, image_size=300, clip=True, dialect=dialect)
        out = layer.generate(2, dtype=dtype)
        if dialect == "bigdl" and dtype != "float16":
            fastprior.mirror.prior_box(layer, 2, out)
    _copy.copy_rows(
        boxes[:, ::2], np.empty((2, 2), "float64" if dtype == "float64" else "float32"), 0
    )
    if dtype == "float16":
        return
    fastprior.mirror.box_iou(boxes, boxes, fastprior.box_iou(boxes, boxes))
    fastprior.box_area(boxes)
    fastprior.box_convert(boxes, "xyxy", "xywh")
    fastprior.offsets_from_counts([1, 2])
    _copy.copy_rows(np.ones(4, "uint8")[::2], np.empty(2, "int64"), 0)
    fastprior.decode(boxes, boxes, variances=1)
    fastprior.decode_points(boxes, boxes, variances=1)
    fastprior.nms(boxes, boxes[:, 0], 0.5)
    fastprior.detect(boxes, boxes, boxes, variances=1, background=None)
    assigner = fastprior.Assigner(boxes, variances=1, rule="caffe")
    for labels in ("int32", "int64"):
        assigner(boxes, np.ones(2, labels))
        assigner.sparse(boxes, np.ones(2, labels))


if __name__ == "__main__":
    if "--exact" in sys.argv:
        without_log()
    kernels = set()
    for found in pkgutil.iter_modules(fastprior.cuda.__path__):
        module = importlib.import_module(f"fastprior.cuda.{found.name}")
        vars(module).update(
            launch=compile_launch,
            scratch=np.ones,
            upload=np.array,
            download=np.array,
            wait=lambda: None,
        )
        for value in vars(module).values():
            if isinstance(value, dispatcher.CUDADispatcher) and not value.targetoptions.get(
                "device"
            ):
                kernels.add(name_of(value))
    arrays.Place.kernels = fastprior.cuda
    arrays.Place.empty = lambda place, *layout: (np.ones(*layout),) * 2  # Nothing fills them.
    for label in ("float32", "float64", "float16"):
        call_everything(label)
    print(json.dumps({"kernels": sorted(kernels), "compiled": list(compiled.values())}))
