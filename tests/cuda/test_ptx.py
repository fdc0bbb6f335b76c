"""What the simulator hides: typing errors, fused arithmetic and stray float64."""

import importlib.util
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ..processes import run

pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or importlib.util.find_spec("numba_cuda")),
    reason="compiling needs the cuda extra",
)

# A product without a rounding mode is one that the assembler may fuse.
INEXACT = r"\b(?:fma\.\S+|mad\.\S*f\d\d|mul\.f\d\d|\w+\.(?:approx|full|ftz)\S*)"
FLOAT64 = r"\b[a-z]\w*(?:\.\w+)*\.f64(?:\.\w+)*"


@pytest.fixture(scope="module")
def reports():
    script = Path(__file__).with_name("compile_kernels.py")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda flags: run(script, *flags), [[], ["--exact"]]))
    for done in runs:
        assert done.returncode == 0, done.stderr
    return [json.loads(done.stdout) for done in runs]


def test_every_kernel_compiles_for_every_dtype(reports):
    kernels, compiled = set(reports[0]["kernels"]), reports[0]["compiled"]
    missing = {
        dtype: kernels - {entry["kernel"] for entry in compiled if entry["dtype"] == dtype}
        for dtype in ("float32", "float64")
    }
    integers_only = {"boxes._offsets_from_counts", "_copy._copy_vector"}
    assert missing["float32"] == {"mirror._double_priors"}
    assert missing["float64"] == {"mirror._float_priors", *integers_only}
    assert "priors._prior_box" in {e["kernel"] for e in compiled if e["dtype"] == "float16"}
    assert all(".entry" in entry["ptx"] for entry in compiled)


def test_nothing_is_fused_or_approximate(reports):
    for entry in reports[1]["compiled"]:
        assert not re.findall(INEXACT, entry["ptx"]), (entry["kernel"], entry["dtype"])
    # The pattern does find the library's logarithm.
    assert any(re.search(INEXACT, entry["ptx"]) for entry in reports[0]["compiled"])


def test_float32_kernels_have_no_float64(reports):
    for entry in reports[0]["compiled"]:
        found = set(re.findall(FLOAT64, entry["ptx"]))
        if entry["kernel"] == "mirror._float_priors":  # BigDL's root of an exact product
            assert found == {"cvt.rn.f64.s64", "sqrt.rn.f64", "cvt.rn.f32.f64"}
        elif entry["dtype"] != "float64":
            assert not found, entry["kernel"]


def test_no_kernel_uses_local_memory(reports):
    assert [e["kernel"] for e in reports[0]["compiled"] if ".local" in e["ptx"]] == []


def innermost_loops(ptx):
    """The text from each label to the last branch back to it, if no such loop lies within."""
    labels = {match[1]: match.start() for match in re.finditer(r"^(\$\w+):", ptx, re.MULTILINE)}
    branches = re.finditer(r"bra(?:\.uni)?\s+(\$\w+);", ptx)
    loops = {labels[b[1]]: b.end() for b in branches if labels[b[1]] < b.start()}
    return [
        ptx[a:b] for a, b in loops.items() if not any(a < c and d <= b for c, d in loops.items())
    ]


@pytest.mark.parametrize(
    "kernel", ["boxes._box_iou", "priors._prior_box", "assign._write_dense", "search._best_priors"]
)
def test_hot_loops_divide_no_64_bit_integers(reports, kernel):
    for entry in reports[0]["compiled"]:
        if entry["kernel"] == kernel:
            hot = [loop for loop in innermost_loops(entry["ptx"]) if "div.rn.f" in loop]
            assert hot
            assert not re.findall(r"(?:div|rem)\.[su]64", "".join(hot))
