"""What all benchmarks share: options, threads, and the table of ratios at the end of a run."""

import compileall
import contextlib
import importlib
import os
import time
from collections import defaultdict
from statistics import median

import numba
import pytest

import fastprior
from fixtures.coco_like import coco_like

_medians = defaultdict(lambda: defaultdict(list))
_peaks = {}


def pytest_addoption(parser):
    parser.addoption("--annotations", help="a COCO file to use instead of synthetic boxes")
    parser.addoption("--threads", type=int, default=min(2, os.cpu_count()), help="for every side")
    parser.addoption("--rounds", type=int, default=1, help="repeat everything, for a noisy machine")


def pytest_generate_tests(metafunc):
    if "measure" in metafunc.fixturenames:
        metafunc.parametrize("nth_round", range(metafunc.config.option.rounds), scope="session")


@pytest.fixture(scope="session", autouse=True)
def threads(request):
    count = request.config.getoption("--threads")
    numba.set_num_threads(count)
    os.environ["RAYON_NUM_THREADS"] = str(count)  # powerboxes and lsnms
    with contextlib.suppress(ImportError):
        importlib.import_module("torch").set_num_threads(count)
    with contextlib.suppress(ImportError):
        importlib.import_module("cv2").setNumThreads(count)
    return count


@pytest.fixture(scope="session", autouse=True)
def _byte_code():
    """pip writes it for every peer, but a checkout has none under PYTHONDONTWRITEBYTECODE."""
    compileall.compile_dir(fastprior.__path__[0], quiet=1)


@pytest.fixture(scope="session")
def annotations(request):
    path = request.config.getoption("--annotations")
    return fastprior.read_annotations(path) if path else coco_like(256)


@pytest.fixture(scope="session")
def size(request):
    """size(real, tiny): the tiny one when benchmarks are run only to see that they work."""
    return lambda real, tiny: tiny if request.config.getoption("--benchmark-disable") else real


@pytest.fixture
def measure(benchmark, nth_round):
    """Check one side's result, then time it. The ratios are to the side measured first.

    A call that `reports` times itself, and returns a dict of "seconds", "megabytes" and the like.
    """

    def run(job, side, call, check=None, slow=False, pause=0, reports=False):
        check = check or (lambda result: None)
        benchmark.group, benchmark.name = job, side
        if hasattr(call, "megabytes"):  # A whole process.
            check(call())
            benchmark.pedantic(call, rounds=2)
            benchmark.extra_info["megabytes"] = call.megabytes
        elif nth_round > 0 and (slow or reports):
            pytest.skip("slow")
        elif reports:
            benchmark.extra_info.update(benchmark.pedantic(call, rounds=1))
        elif slow:  # Seconds a call: it runs once, and that result is checked.
            check(benchmark.pedantic(call, rounds=1))
        elif pause:  # The mean, since what a busy machine costs is a few very late calls.
            check(call())
            benchmark.pedantic(call, setup=lambda: time.sleep(pause), rounds=200)
        else:
            check(call())
            benchmark(call)
        if benchmark.stats:
            stats, extra = benchmark.stats.stats, benchmark.extra_info
            extra.setdefault("seconds", stats.mean if pause else stats.median)
            _medians[job][side].append(extra["seconds"])
            if "megabytes" in extra:
                _peaks[job, side] = f"{extra['megabytes']:10,.0f} MB"

    return run


def pytest_terminal_summary(terminalreporter):
    for job, sides in _medians.items():
        base = median(next(iter(sides.values())))
        terminalreporter.line(f"\n{job}")
        for side, rounds in sides.items():
            low, middle, high = (f(rounds) * 1e3 for f in (min, median, max))
            spread = f"   ({low:.4f} to {high:.4f} ms)" if rounds[1:] else ""
            spread += _peaks.get((job, side), "")
            terminalreporter.line(
                f"  {side:<30}{middle:12.4f} ms{median(rounds) / base:10.2f}x{spread}"
            )
