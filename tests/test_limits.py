"""The memory and the cores that a container, a shell or a launcher leaves to the process."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fastprior
from fastprior._util import memory as limits

from .processes import run_script

GB = 10**9
# For each version of control groups: /proc/self/cgroup, and the files below /sys/fs/cgroup.
CONTAINERS = {
    "version 2, limited from above": (
        "0::/pod/box\n",
        {
            "pod/box/memory.max": "max",
            "pod/box/cpu.max": "max 100000",
            "pod/memory.max": 3 * GB,
            "pod/memory.current": 2 * GB,
            "pod/memory.stat": f"anon {GB}\nactive_file {GB // 2}\ninactive_file {GB // 2}",
            "pod/cpu.max": "250000 100000",
        },
    ),
    "version 1, seen from inside": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n",
        {
            "memory/memory.limit_in_bytes": 3 * GB,
            "memory/memory.usage_in_bytes": 2 * GB,
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
            "cpu/cpu.cfs_quota_us": 250000,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
}
UNLIMITED = {"memory/memory.limit_in_bytes": 2**63 - 4096, "cpu/cpu.cfs_quota_us": -1}


def forget():
    limits._memory_limits.cache_clear()
    limits._cpu_quota.cache_clear()


@pytest.fixture
def system(tmp_path, monkeypatch):
    def make(groups, files):
        machine = "MemTotal: 64000000 kB\nMemAvailable: 31250000 kB\nSwapFree: 0 kB"
        for name, text in {"self/cgroup": groups, "meminfo": machine, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        forget()

    monkeypatch.setattr(limits, "_PROC", tmp_path)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield make
    forget()


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_containers_limits(system, container):
    system(*CONTAINERS[container])
    assert (limits.usable_cores(64), limits.usable_cores(2)) == (3, 2)
    boxes = np.broadcast_to(np.float32(0), (25_000, 4))
    with pytest.raises(ValueError, match=r"needs 2.5 GB, and the container's limit has 2.0 GB"):
        fastprior.box_iou(boxes, boxes)
    assigner = fastprior.Assigner(fastprior.preset("ssd300"))
    with pytest.raises(ValueError, match=r"needs 2.4 GB"):  # Each of the three parts would fit.
        assigner(boxes[:0], None, [0] * 10_000)


def test_without_limits_the_machine_decides(system, monkeypatch):
    groups, files = CONTAINERS["version 1, seen from inside"]
    system(groups, files | UNLIMITED)
    assert limits.free_memory() == (32 * GB, "this machine")
    for setting, cores in ("", 64), ("0", 64), ("many", 64), ("4,2", 4), ("100", 64):
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert limits.usable_cores(64) == cores
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as after Ultralytics' import
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(get_num_threads=lambda: 8))
    assert limits.usable_cores(64) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ulimit(tmp_path):
    script = """
        import resource, numpy as np, fastprior
        fastprior.box_iou(*[np.zeros((1, 4), "float32")] * 2)
        pages = int(open("/proc/self/statm").read().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 10**9, -1))
        try:
            fastprior.box_iou(*[np.zeros((20_000, 4), "float32")] * 2)
        except ValueError as error:
            print(error)
    """
    assert "needs 1.6 GB, and ulimit -v has 1.0 GB free" in run_script(tmp_path, script)
