"""What the simulator hides: typing errors, fused arithmetic and stray float64."""

import importlib.util
import json
import os
import re

import pytest

from ..processes import run

pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or importlib.util.find_spec("numba_cuda")),
    reason="compiling needs the cuda extra",
)

# A product without a rounding mode is one that the assembler may fuse.
INEXACT = r"\b(?:fma\.\S+|mad\.\S*f\d\d|mul\.f\d\d|\w+\.(?:approx|full|ftz)\S*)"
FLOAT64 = r"\b[a-z]\w*(?:\.\w+)*\.f64(?:\.\w+)*"
# BigDL's root of an exact product
ALLOWED_FLOAT64 = {
    "mirror_kernels.bigdl_float": {"cvt.rn.f64.s64", "sqrt.rn.f64", "cvt.rn.f32.f64"}
}
# The test of a label's wholeness, ATSS's statistics, and the solver's prices.
WIDE_MATCHERS = {
    "matchers.run._gather",
    "matchers.atss._claim",
    "matchers.hungarian._solve",
}
MATCHERS = ("matchers.", "matchers.run.", "losses.")
VIEWS = "fastprior._core.views."
HOT = [
    "boxes._box_iou",
    "priors._prior_box",
    "anchor._assign_dense",
    "index._best_priors",
]
# They read outputs of any width, and only round them.
for _reader in (
    "scores._find_best_scores",
    "scores._find_softmax_scores",
    "masks._mark_empty",
    "masks._write_masks",
    "rotated._prepare",
    "rotated._write_rotated",
    "candidates._bin_candidates",
    "walk._find_detections",
    "walk._write_results",
):
    ALLOWED_FLOAT64[f"postprocess.{_reader}"] = {"ld.f64", "cvt.rn.f32.f64"}


@pytest.fixture(scope="module", params=["float32", "float64"])
def report(request):
    done = run("-m", "tests.cuda.compile_kernels", request.param)
    assert done.returncode == 0, done.stderr
    return {**json.loads(done.stdout), "dtype": request.param}


def test_the_ptx_of_every_kernel(report):
    """One test, so that parallel test workers do not each compile them all."""
    other = {"float32": "mirror_kernels.bigdl_double", "float64": "mirror_kernels.bigdl_float"}[
        report["dtype"]
    ]
    missing = set(report["kernels"]) - {entry["kernel"] for entry in report["compiled"]}
    float32_only = {kernel for kernel in report["kernels"] if kernel.startswith(MATCHERS)}
    assert {*HOT, *WIDE_MATCHERS, *ALLOWED_FLOAT64} <= set(report["kernels"])
    float32_only.remove("matchers.run._gather")  # `Assigner` has it too.
    assert missing == {other} | (float32_only if report["dtype"] == "float64" else set())
    for entry in report["compiled"]:
        kernel, ptx = entry["kernel"], entry["ptx"]
        assert ".entry" in ptx
        assert not re.findall(INEXACT, ptx), kernel
        assert ".local" not in ptx, kernel
        if kernel in float32_only - WIDE_MATCHERS:  # They read float64, and only round it.
            stores = {"st.f64", "cvt.f64.f32"} if kernel.startswith("losses.") else set()
            used = {name.replace(".global", "") for name in re.findall(FLOAT64, ptx)}
            assert used <= {"ld.f64", "cvt.rn.f32.f64", *stores}, kernel
        elif report["dtype"] == "float32" and not kernel.startswith(("copy.", VIEWS, *MATCHERS)):
            # The copies read any dtype, and matrices are float64.
            assert set(re.findall(FLOAT64, ptx)) == ALLOWED_FLOAT64.get(kernel, set()), kernel
        if kernel in HOT:
            hot = [loop for loop in innermost_loops(ptx) if "div.rn.f" in loop]
            assert hot, kernel
            assert not re.findall(r"(?:div|rem)\.[su]64", "".join(hot)), kernel
        if kernel == "boxes._box_iou":  # 1 stands in for a numerator of 0, which is slow to divide.
            assert re.search(r"selp\.[bf]\d\d\s+[^;]*0[fd]3F(80|F0)0000", ptx)


def test_the_patterns_find_what_they_are_for():
    fused = "fma.rn.f32 %f3, %f1, %f2, %f1; mul.f64 %d1, %d1, %d2; mul.rn.f32 %f1, %f1, %f1;"
    assert re.findall(INEXACT, fused) == ["fma.rn.f32", "mul.f64"]
    assert re.findall(FLOAT64, fused) == ["mul.f64"]


def innermost_loops(ptx):
    """The text from each label to the last branch back to it, if no such loop lies within."""
    labels = {match[1]: match.start() for match in re.finditer(r"^(\$\w+):", ptx, re.MULTILINE)}
    branches = re.finditer(r"bra(?:\.uni)?\s+(\$\w+);", ptx)
    loops = {labels[b[1]]: b.end() for b in branches if labels[b[1]] < b.start()}
    return [
        ptx[a:b] for a, b in loops.items() if not any(a < c and d <= b for c, d in loops.items())
    ]
