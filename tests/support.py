"""Back ends, recorded cases and exact comparison."""

import contextlib
import json
import math
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest
from numba import cuda

from fastprior import Targets, synchronize
from fastprior._inputs.devices import named_backend
from fastprior.cuda.runtime.language import SIMULATED
from fastprior.cuda.runtime.launcher import driver_for

DATA = Path(__file__).parent / "data"
POISON, GUARD = 0xA5, 64


class Foreign:
    """Another library's view of a Numba device array."""

    def __init__(self, owner, shape=None, strides=None, offset=0, **more):
        described = owner.__cuda_array_interface__
        self.owner, self.__cuda_array_interface__ = (
            owner,
            {
                **described,
                "shape": owner.shape if shape is None else shape,
                "strides": strides,
                "data": (described["data"][0] + offset, False),
                **more,
            },
        )


class Backend:
    def __init__(self, name):
        self.name = name
        self.simulated = name == "cuda" and SIMULATED
        self._guarded = []

    def put(self, array, dtype=None):
        array = np.array(array, dtype, order="C")
        return cuda.to_device(array) if self.name == "cuda" else array

    def strided(self, array, view):
        """`view(array)`, with its strides, whatever they are. Numba's slicing would spoil them."""
        array = np.array(array, order="C")
        wanted = view(array)
        if self.name == "cpu":
            return wanted
        whole = cuda.to_device(array)
        if SIMULATED:
            return type(whole)(view(whole._ary))
        offset = wanted.ctypes.data - array.ctypes.data
        return Foreign(whole, wanted.shape, wanted.strides, offset)

    def get(self, array):
        assert isinstance(array, np.ndarray) == (self.name == "cpu")
        return array.copy_to_host() if self.name == "cuda" else array

    def fetch(self, result):
        parts = {name: part for name, part in vars(result).items() if name != "mask_sizes"}
        return SimpleNamespace(**{name: self.get(part) for name, part in parts.items()})

    def buffer(self, shape, dtype, skew=0):
        """A poisoned array in the middle of a larger one, `skew` elements past an aligned place."""
        size = math.prod(shape)
        poison = np.full((size + 2 * GUARD + skew) * np.dtype(dtype).itemsize, POISON, np.uint8)
        whole = self.put(poison.view(dtype))
        whole = whole[skew:]
        self._guarded.append(whole)
        return (
            whole[GUARD : GUARD + size].reshape(shape) if size else self.put(np.empty(shape, dtype))
        )

    def targets(self, shape, dtype="float32", labels="int64"):
        layouts = (shape, "int32"), (shape, labels), ((*shape, 4), dtype)
        return Targets(*(self.buffer(*layout) for layout in layouts))

    def untouched(self, array):
        return (np.ascontiguousarray(self.get(array)).view(np.uint8) == POISON).all()

    def at_once_or_late(self):
        """A block by whose end a call that does not wait has raised its error, or warned."""
        return reporting_late() if self.name == "cuda" else contextlib.nullcontext()

    def check_guards(self):
        for whole in self._guarded:
            assert self.untouched(whole[:GUARD])
            assert self.untouched(whole[len(whole) - GUARD :])


@contextlib.contextmanager
def reporting_late():
    """Calls on the GPU do not look at its log of faults. The end of the block does."""
    with named_backend("cuda") as backend:
        backend.kernels.fault_log().due = math.inf
    try:
        yield
    finally:
        synchronize(cuda.device_array(1))


COUNTED = {
    "launches": ["launch", "launch_plain"],
    "allocations": ["new_array"],  # A spy on `allocate` would defeat the reuse of scratch.
    "h2d": ["write"],
    "d2h": ["read"],
    "d2d": ["copy"],
    "memset": ["clear"],
    "synchronisations": ["wait"],
}


def driver_calls(call, first=None):
    """What a call asks of the driver, after the same or another `first` one.

    A driver that counts also sees what numba-cuda does. Under the simulator, the calls of our
    own `Driver` are counted. A read-back must be small.
    """
    counting = _counted_by_the_driver if find_spec("standin_gpu") else _counted_here
    with reporting_late():
        (first or call)()
        counts = counting(call)
    assert counts.get("d2h_bytes", 0) <= 1024
    return {name: n for name, n in counts.items() if n and "bytes" not in name and name != "frees"}


def _counted_by_the_driver(call):
    import standin_gpu

    standin_gpu.reset()
    call()
    counts = standin_gpu.stats()["driver"]
    # The wait that ends a read-back is part of it.
    counts["synchronisations"] = counts.get("synchronisations", 0) - counts.get("d2h", 0)
    return counts


def _counted_here(call):
    if not SIMULATED:
        pytest.skip("needs the simulator, or a driver that counts its calls")
    driver = driver_for(None)
    spies = {name: Mock(wraps=getattr(driver, name)) for own in COUNTED.values() for name in own}
    with patch.multiple(driver, **spies):
        call()
    counts = {kind: sum(spies[name].call_count for name in own) for kind, own in COUNTED.items()}
    return counts | {"d2h_bytes": sum(read.args[2].nbytes for read in spies["read"].mock_calls)}


def recorded(name, keep=lambda case: True):
    """The cases of one recording, as pytest parameters with their arrays as attributes."""
    with np.load(DATA / f"{name}.npz") as file:
        arrays = dict(file)
    cases = []
    for entry in json.loads((DATA / f"{name}.json").read_text())["cases"]:
        prefix = entry["id"] + "/"
        own = {key[len(prefix) :]: array for key, array in arrays.items() if key.startswith(prefix)}
        case = SimpleNamespace(**{"error": None, **entry, **own}, source=name)
        if keep(case):
            cases.append(pytest.param(case, id=f"{name}-{case.id}"))
    assert cases
    return cases


MODELS = {
    case["id"]: case for case in json.loads((DATA / "prototxt_priors.json").read_text())["cases"]
}


def check_recorded_model(priors, name):
    """Against what OpenCV gave for the model's prototxt."""
    model, boxes = MODELS[name], priors.boxes.astype(float)
    assert list(priors.image_size) == model["params"]["image_size"]
    levels = np.split(boxes, priors.level_offsets[1:-1])
    for level, grid, layer in zip(levels, priors.levels, model["layers"], strict=True):
        assert (list(grid.cells), len(level)) == (layer["feature_size"], layer["count"])
        assert level.sum() == pytest.approx(layer["sum"], rel=1e-13)
    assert (boxes**2).sum() == pytest.approx(model["sum_of_squares"], rel=1e-13)


def assert_same_bits(actual, expected):
    """Equal shape, dtype and bits, but any NaN equals any NaN."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))
