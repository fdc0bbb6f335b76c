"""Builds dist/fastprior-*.whl with the CPU's kernels in it. Usage: build_wheel.py [TIER ...]

The kernels are the files that `fastprior warmup` leaves in the cache, so a second build is quick.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from fastprior._util.kernel_cache import CODE_SETTINGS, SHIPPED
from fastprior.cpu.runtime.tiers import TIERS
from fastprior.jobs.warmup import variants

ROOT = Path(__file__).resolve().parents[1]
# The processors that have no more than this tier are few and old, and compile for themselves.
NOT_SHIPPED = "x86-64-v2"


def run(*command: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *command], check=True, cwd=ROOT)


def unpacked_wheel(scratch: Path) -> Path:
    """From a copy of the source: in the checkout, setuptools would add what earlier builds left."""
    source = scratch / "source"
    shutil.copytree(ROOT / "fastprior", source / "fastprior", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, source)
    run("wheel", "unpack", "--dest", scratch / "unpacked", *scratch.glob("*.whl"))
    return next((scratch / "unpacked").iterdir())


def add_kernels(wheel: Path, tiers: list[str]) -> None:
    folder = wheel / "fastprior" / SHIPPED.name
    folder.mkdir()
    for tier in tiers:
        for variant in variants():
            file = variant.file([tier])
            if file is None:
                sys.exit(f"{variant.kernel.function.__name__} is not in the cache for {tier}")
            shutil.copy(file, folder)


def bind_to_numba(wheel: Path) -> None:
    """The code loads only under this Numba and llvmlite, so it takes their pins and their tags."""
    (info,) = wheel.glob("*.dist-info")
    pins = [f"Requires-Dist: {name}=={metadata.version(name)}" for name in ("numba", "llvmlite")]
    replace_line(info / "METADATA", "Requires-Dist: numba>=.*", pins)
    tags = re.findall(r"Tag: \S+", metadata.distribution("numba").read_text("WHEEL") or "")
    replace_line(info / "WHEEL", "Tag: .*", tags)
    replace_line(info / "WHEEL", "Root-Is-Purelib: true", ["Root-Is-Purelib: false"])


def replace_line(file: Path, pattern: str, lines: list[str]) -> None:
    text, count = re.subn(pattern, "\n".join(lines), file.read_text("utf-8"))
    if count != 1 or not lines:
        sys.exit(f"cannot replace {pattern!r} in {file.name} by {lines}")
    file.write_text(text, "utf-8")


def main(tiers: list[str]) -> None:
    for name in CODE_SETTINGS:
        if (variable := f"NUMBA_{name.removesuffix('_DEFAULT')}") in os.environ:
            sys.exit(f"unset {variable}: only processes that set it too would load the kernels")
    run("fastprior", "warmup", "--tiers", ",".join(tiers))
    with tempfile.TemporaryDirectory() as scratch:
        wheel = unpacked_wheel(Path(scratch))
        add_kernels(wheel, tiers)
        bind_to_numba(wheel)
        (dist := ROOT / "dist").mkdir(exist_ok=True)
        for earlier in dist.glob("fastprior-*.whl"):
            earlier.unlink()
        run("wheel", "pack", "--dest-dir", dist, wheel)


if __name__ == "__main__":
    main(sys.argv[1:] or [tier for tier in TIERS if tier != NOT_SHIPPED])
