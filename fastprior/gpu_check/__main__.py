"""Prints a table to paste into a report. It needs only NumPy, Numba and numba-cuda."""

import argparse
import importlib
import importlib.util
import platform
import statistics
import sys
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np
from numba import cuda

from .._inputs.devices import cuda_status, to_host
from .._version import __version__
from ..cuda.runtime.launcher import driver_for
from .jobs import JOBS, CheckJob

_COLUMNS = ("job", "equals the CPU", "out=", "as a graph", "fill", "allocating", "torchvision")
_PACKAGES = ("numpy", "numba", "numba-cuda", "torch", "torchvision")


def _parts(result: Any) -> dict[str, Any]:
    parts = {"result": result} if hasattr(result, "shape") else vars(result)
    return {name: to_host(name, part) for name, part in parts.items()}


def _differences(found: Any, expected: Any) -> list[str]:
    """Deltas pass through a logarithm. All else must be the same."""
    return [
        name
        for (name, ours), theirs in zip(
            _parts(found).items(), _parts(expected).values(), strict=True
        )
        if ours.shape != theirs.shape
        or not (
            np.allclose(ours, theirs, 1e-5, 1e-5) if name == "deltas" else (ours == theirs).all()
        )
    ]


class _Check:
    def __init__(self, torch: Any, seconds: float) -> None:
        self._torch, self._seconds = torch, seconds
        self.failures: list[str] = []

    def row(self, title: str, job: CheckJob) -> list[str]:
        expected = job.ours(*job.inputs)
        blank = [np.zeros_like(part) if part is expected else part for part in job.inputs]
        inputs = [self._torch.tensor(x).cuda() if self._torch else cuda.to_device(x) for x in blank]
        results: list[Any] = []

        def verdict() -> str:
            results.append(job.ours(*inputs))
            _require_equal(results[0], expected)
            return "yes"

        def in_place() -> Any:
            return job.ours(*inputs, out=results[0])

        cells = [title, self._cell(title, verdict)]
        if cells[1] != "yes":
            return cells
        allocates = not any(results[0] is part for part in inputs)
        size = sum(part.nbytes for part in _parts(expected).values())
        measurements: list[tuple[Any, Callable[[], str]]] = [
            (job.takes_out, lambda: self._time(in_place)),
            (job.takes_out and self._torch, lambda: self._graph(in_place, expected)),
            (job.takes_out, lambda: self._fill(size)),
            (allocates, lambda: self._time(lambda: job.ours(*inputs))),
            (
                job.peer and self._torch and _has("torchvision"),
                lambda: self._peer(job, inputs, expected),
            ),
        ]
        return cells + [self._cell(title, run) if wanted else "" for wanted, run in measurements]

    def _cell(self, title: str, run: Callable[[], str]) -> str:
        try:
            return run()
        except Exception as error:  # The other rows still belong in the report.
            self.failures.append(f"{title}: {type(error).__name__}: {' '.join(str(error).split())}")
            return f"FAILED ({len(self.failures)})"

    def _time(self, call: Callable[[], Any]) -> str:
        times: list[float] = []
        wait = self._torch.cuda.synchronize if self._torch else cuda.synchronize
        while len(times) < 3 or sum(times[1:]) < self._seconds:  # The first may compile.
            start = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - start)
        return f"{statistics.median(times[1:]) * 1e6:,.0f}"

    def _fill(self, size: int) -> str:
        driver = driver_for(None)
        memory, stream = driver.allocate(size), driver.stream_of(0)
        return self._time(lambda: driver.clear(stream, memory[0], size))

    def _graph(self, call: Callable[[], Any], expected: Any) -> str:
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph):
            out = call()
        for part in [out] if hasattr(out, "shape") else vars(out).values():
            part.fill_(7)
        graph.replay()
        _require_equal(out, expected)
        return self._time(graph.replay)

    def _peer(self, job: CheckJob, inputs: list[Any], expected: Any) -> str:
        call = job.peer(*inputs) if job.peer else lambda: None
        if not job.agrees(call(), expected):
            raise ValueError("torchvision's result differs")
        return self._time(call)


def _require_equal(found: Any, expected: Any) -> None:
    if differing := _differences(found, expected):
        raise ValueError(f"differs from the CPU in {', '.join(differing)}")


def _has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _versions() -> str:
    known = {(package.name or "").lower(): package.version for package in metadata.distributions()}
    listed = [f"{name} {known[name]}" for name in _PACKAGES if name in known]
    return ", ".join([f"fastprior {__version__}", f"Python {platform.python_version()}", *listed])


def main() -> int:
    parser = argparse.ArgumentParser("python -m fastprior.gpu_check", description=__doc__)
    parser.add_argument("--small", action="store_true", help="small jobs, as for compute-sanitizer")
    parser.add_argument("--no-torch", action="store_true", help="use Numba's arrays")
    options = parser.parse_args()
    status = cuda_status()
    if status.state != "real":
        print(
            f"error: this needs a GPU, and CUDA is {status.state}: {status.detail}", file=sys.stderr
        )
        return 1
    torch = importlib.import_module("torch") if _has("torch") and not options.no_torch else None
    check = _Check(
        torch if torch and torch.cuda.is_available() else None, 0 if options.small else 0.3
    )
    print(f"{status.detail}; {_versions()}\n")
    print("Median microseconds from a call to its finished result, on synthetic inputs.\n")
    for cells in (_COLUMNS, ["---", "---", *["--:"] * 5]):
        print(f"| {' | '.join(cells)} |")
    for name, make, full, small in JOBS:
        sizes = small if options.small else full
        print(f"| {' | '.join(check.row(name.format(*sizes), make(*sizes)))} |", flush=True)
    for number, failure in enumerate(check.failures, 1):
        print(f"\n({number}) {failure}")
    return 1 if check.failures else 0


if __name__ == "__main__":
    sys.exit(main())
