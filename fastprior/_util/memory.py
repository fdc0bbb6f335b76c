"""The memory and the cores that this process may use, and the refusal of what cannot fit."""

import functools
import math
import os
import sys
from pathlib import Path

import numpy as np

from .._core.types import DType, Shape
from .process import import_late

# How much memory and how many cores this process may use, in a container too.

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# The files with a control group's limit and its use of memory, and the prefix of its statistics.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),  # of version 1
)
_NO_LIMIT = 2**62  # Version 1 writes a number above this.


def free_memory() -> tuple[float, str]:
    """The bytes that the process can still get, and what limits them."""
    machine = _table(_PROC / "meminfo")
    swap = machine.get("SwapFree", 0) * 1024
    rooms = [(math.inf, "this machine")]
    if "MemAvailable" in machine:
        rooms.append((machine["MemAvailable"] * 1024 + swap, "this machine"))
    elif hasattr(os, "sysconf"):
        rooms.append((os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine"))
    for limit, used, prefix in _memory_limits():
        # Cached files count as used, but the kernel drops them to make room.
        stats = _table(limit.with_name("memory.stat"))
        cached = stats.get(f"{prefix}active_file", 0) + stats.get(f"{prefix}inactive_file", 0)
        taken = sum(_numbers(used)) - cached
        rooms += [(most - taken + swap, "the container's limit") for most in _numbers(limit)]
    if sys.platform == "linux":
        resource = import_late("resource")
        for kind, field, flag in (
            (resource.RLIMIT_AS, "VmSize", "v"),
            (resource.RLIMIT_DATA, "VmData", "d"),
        ):
            if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                taken = _table(_PROC / "self/status").get(field, 0) * 1024
                rooms.append((most - taken, f"ulimit -{flag}"))
    return min(rooms)


def usable_cores(cores: int) -> int:
    """Of so many, those that OMP_NUM_THREADS and a container's quota allow.

    `torchrun` sets that variable, so that its ranks do not compete for the cores. Ultralytics sets
    it to 1 as it is imported, and then gives PyTorch more threads. So PyTorch's number counts too.
    """
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # It may be a list.
    if wanted.isdecimal() and int(wanted):
        torch = sys.modules.get("torch")
        cores = min(cores, max(int(wanted), torch.get_num_threads() if torch else 1))
    return min(cores, _cpu_quota())


@functools.cache
def _cpu_quota() -> int:
    cores = _NO_LIMIT
    for folder in _control_groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # The last two are version 1's.
        quota = [number for name in names for number in _numbers(folder / name)]
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


@functools.cache
def _memory_limits() -> list[tuple[Path, Path, str]]:
    return [
        (folder / limit, folder / used, prefix)
        for folder in _control_groups("memory")
        for limit, used, prefix in _MEMORY_FILES
        if any(most < _NO_LIMIT for most in _numbers(folder / limit))
    ]


def _control_groups(controller: str) -> list[Path]:
    """The folders of the process's group and of those above it, whose limits hold too.

    A container sees its own group as the root, so most of these need not exist.
    """
    folders = []
    for line in _text(_PROC / "self/cgroup").splitlines():
        _, names, path = line.split(":", 2)
        if not names or controller in names.split(","):  # Version 2 has no names.
            root, own = _CGROUPS / controller if names else _CGROUPS, Path(path.lstrip("/"))
            folders += [root / part for part in (own, *own.parents)]
    return folders


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _numbers(file: Path) -> list[int]:
    """Neither "max" nor -1, which stand for no limit."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _table(file: Path) -> dict[str, int]:
    rows = (line.split() for line in _text(file).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


# Refuses at once what cannot fit in memory, and keeps freed memory at hand.

# To ask the system takes some tens of microseconds, which is nothing only beside a call this large.
_LEAST_CHECKED = 64 << 20
_LEAST_MAPPED, _MOST_KEPT = 128 << 10, 31 << 20  # glibc's bounds, in bytes


def check_fits(shape: Shape, dtype: DType) -> None:
    if (size := math.prod(shape) * dtype.itemsize) > _LEAST_CHECKED:
        _check_size(f"an array of shape {shape}", size)


def check_memory(rows: int, bytes_each: int, what: str) -> None:
    """For the working memory of a call, whose input may be broadcast and so take none."""
    if rows * bytes_each > _LEAST_CHECKED:
        _check_size(f"a call with {rows:,} {what}", rows * bytes_each)


def keep_when_freed(size: int) -> None:
    """Have malloc keep a call's several arrays for the next, which spares it their page faults.

    glibc returns free memory to the system beyond twice the largest block that was ever freed. So
    this frees a block of their total size, which tells it as much as one such array would.
    """
    if _LEAST_MAPPED < size <= _MOST_KEPT:
        np.empty(size, np.uint8)  # It is never touched.


def _check_size(what: str, size: int) -> None:
    """The system may grant more than it has, and then kill the process that writes to it."""
    free, limit = free_memory()
    if size > free:
        raise ValueError(
            f"{what} needs {size / 1e9:,.1f} GB, and {limit} has {max(free, 0) / 1e9:,.1f} GB free"
        )
