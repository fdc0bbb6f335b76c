"""Chooses a GPU or the simulator before Numba is imported, and provides both back ends."""

import ctypes
import os
import sys

import pytest
from hypothesis import HealthCheck, settings


def has_gpu():
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0 < count.value


if "NUMBA_ENABLE_CUDASIM" not in os.environ and not has_gpu():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
# The simulator polls at barriers, so each costs one of Python's thread switch intervals.
sys.setswitchinterval(1e-5)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--models", help="a folder with the models of tests/data/prototxt_priors.json")


def pytest_report_header():
    from fastprior._inputs.devices import cuda_status

    return "cuda: {}: {}".format(*cuda_status())


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """One test body runs on both. Afterwards no guard around its buffers may have changed."""
    from .support import Backend

    chosen = Backend(request.param)
    yield chosen
    chosen.check_guards()


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def checked_signatures():
    """Every call that any test makes must have a signature that its kernel declares.

    A caller may name its arguments' types by a key, and no key may hide a difference.
    """
    from fastprior.cpu.runtime.launch import Kernel
    from fastprior.cpu.runtime.signatures import quick_types, signature_of

    seen, entry = {}, Kernel.entry

    def checked_entry(self, args, types=None):
        known = seen.setdefault((self, types or quick_types(args)), {})
        if quick_types(args) not in known and self.function.__module__.startswith("fastprior"):
            known[quick_types(args)] = signature_of(args)
            assert signature_of(args) in self.signatures(), self.function.__name__
            assert len(set(known.values())) == 1, f"{self.function.__name__}: {known.values()}"
        return entry(self, args, types)

    Kernel.entry = checked_entry
    yield
    Kernel.entry = entry
