import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, LocalCluster

from fastprior import load_targets

from ..io.samples import coco, save, write
from .test_encode import command

LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def write_sources(folder, count, repeats=1):
    """In folders of their own under one name, as Roboflow's splits are."""
    names = []
    for i in range(count):
        document = coco()
        document["annotations"][0]["bbox"][0] += i
        document["annotations"] *= repeats
        (folder / f"part{i}").mkdir()
        names.append(save(folder / f"part{i}", document).relative_to(folder))
    return names


def encode(folder, *args):
    done = command("encode", *args, "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_rerun_writes_only_what_changed(tmp_path):
    args = *write_sources(tmp_path, 3), "-o", "out/shards"
    first = encode(tmp_path, *args)
    assert first["shards"] == [f"out/shards/part{i}-instances.npz" for i in range(3)]
    assert (first["images"], first["reused"], first["skipped_by_reason"]["crowd"]) == (9, 0, 3)
    shards = [tmp_path / name for name in first["shards"]]
    assert [load_targets(shard).boxes[1, 0] * 640 for shard in shards] == pytest.approx(
        [100, 101, 102]
    )
    again = encode(tmp_path, *args)
    assert again == {**first, "reused": 3, "images_per_second": 0}

    untouched = shards[2].stat().st_ino
    save(tmp_path / "part0", {**coco(), "annotations": []})
    shards[1].write_bytes(shards[1].read_bytes()[:-50])
    assert encode(tmp_path, *args)["reused"] == 1
    assert [len(load_targets(shard).boxes) for shard in shards] == [0, 3, 3]
    assert shards[2].stat().st_ino == untouched
    assert encode(tmp_path, *args, "--rule", "dali")["reused"] == 0
    assert encode(tmp_path, *args, "--rule", "dali", "--priors", "mobilenet-ssd")["reused"] == 0


def test_a_rerun_notices_a_change_inside_a_folder(tmp_path):
    (tmp_path / "labels").mkdir()
    for row, reused in [("0 .5 .5 .2 .2", 0), ("0 .5 .5 .2 .2", 1), ("0 .5 .5 .2 .3", 0)]:
        (tmp_path / "labels" / "a.txt").write_text(row)
        assert encode(tmp_path, "labels", "-o", "out/")["reused"] == reused


def test_a_bad_file_does_not_stop_the_others(tmp_path):
    sources = write_sources(tmp_path, 2)
    (tmp_path / sources[0]).write_text("{")
    done = command("encode", *sources, "-o", "out", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "part0/instances.json: not valid JSON" in done.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["part1-instances.npz"]


def test_the_same_command_twice_at_once(tmp_path):
    args = *write_sources(tmp_path, 4, repeats=1000), "-o", "out"
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: encode(tmp_path, *args)["shards"], range(2))
    assert first == second == sorted(f"out/{name}" for name in os.listdir(tmp_path / "out"))


def test_classes_make_shards_agree(tmp_path):
    fewer = {**coco(), "categories": coco()["categories"][:1]}
    args = save(tmp_path, coco(), "a.json"), save(tmp_path, fewer, "b.json"), "-o", "out"
    assert "given one list of all" in command("encode", *args, cwd=tmp_path).stderr
    second = load_targets(tmp_path / "out/b.npz")
    assert (second.class_names, second.box_labels.tolist()) == (("\u00e9lan", "zebra", "ant"), [2])
    assert set(second.sparse.labels.tolist()) == {2}
    (tmp_path / "out/b.npz").unlink()
    assert "given one list" in command("encode", args[1], "-o", "out", cwd=tmp_path).stderr
    assert load_targets(tmp_path / "out/b.npz").box_labels.tolist() == [2]
    again = command("encode", *args, cwd=tmp_path)
    assert (again.stderr, "2 already up to date" in again.stdout) == ("", True)
    (tmp_path / "names").write_text("\ufeffant\r\n\r\n\u00e9lan \r\nzebra", "utf-8")
    assert command("encode", *args, "--classes", "names", cwd=tmp_path).stderr == ""
    labels = [
        load_targets(tmp_path / "out" / name).box_labels.tolist() for name in ("a.npz", "b.npz")
    ]
    assert labels == [[2, 3, 2], [3]]


def test_a_cluster_that_loses_a_worker_writes_the_same_shards(tmp_path):
    sources = write_sources(tmp_path, 6, repeats=3000)
    encode(tmp_path, *sources, "-o", "alone")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor() as pool,
    ):
        workers = client.run(os.getpid)
        args = *sources, "-o", "spread", "--scheduler", cluster.scheduler_address
        running = pool.submit(encode, tmp_path, *args)
        # Half-way: a shard is whole and another is being written.
        while not (
            list(tmp_path.glob("spread/*.npz")) and list(tmp_path.glob("spread/.*.partial"))
        ):
            assert not running.done(), running.result()
            time.sleep(0.005)
        busy = next(address for address, tasks in client.processing().items() if tasks)
        os.kill(workers[busy], signal.SIGKILL)
        assert running.result()["images"] == 18
        assert encode(tmp_path, *args)["reused"] == 6
        write(tmp_path, {"labels/a.txt": "0 .5 .5 .2 .2"})
        warned = command("encode", "labels", *args[-2:], cwd=tmp_path).stderr
        assert "warning: 1 images of" in warned
    assert sorted(os.listdir(tmp_path / "spread")) == sorted(os.listdir(tmp_path / "alone"))
    for shard in (tmp_path / "alone").iterdir():
        with np.load(shard) as alone, np.load(tmp_path / "spread" / shard.name) as spread:
            np.testing.assert_equal(dict(spread), dict(alone))


def test_a_cluster_without_a_worker_is_waited_for_aloud():
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **LOCAL
    ) as cluster:
        args = [
            sys.executable,
            "-m",
            "fastprior",
            "encode",
            "--scheduler",
            cluster.scheduler_address,
        ]
        with subprocess.Popen(
            args, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as running:
            try:
                assert "has no worker; waiting for one" in running.stderr.readline()
                cluster.scale(1)
                assert running.wait(300) == 0
            finally:
                running.kill()


@pytest.mark.parametrize("version", [None, "0.1.0"])
def test_a_cluster_without_this_fastprior_is_refused(tmp_path, monkeypatch, version):
    stand_in = SimpleNamespace(__version__=version) if version else None
    with LocalCluster(n_workers=0, **LOCAL) as cluster:  # Its scheduler is in this process.
        monkeypatch.setitem(sys.modules, "fastprior", stand_in)
        address = cluster.scheduler_address
        done = command("encode", "--scheduler", address, cwd=tmp_path)
    assert done.returncode == 1
    has = f"fastprior {version}" if version else "no fastprior"
    assert f"the scheduler of the cluster at {address} has {has}" in done.stderr


@pytest.mark.parametrize("scheme", ["nonsense", "tcp"])
def test_no_scheduler_at_the_address(tmp_path, scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}"
        done = command("encode", "--scheduler", address, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"cannot reach a Dask scheduler at {address}" in done.stderr


def test_a_folder_keeps_its_whole_name(tmp_path):
    for name in ("set.2023", "set.2024"):
        (tmp_path / name).mkdir()
        save(tmp_path / name, coco())
    shards = encode(tmp_path, "set.2023", "set.2024", "-o", "out")["shards"]
    assert shards == ["out/set.2023.npz", "out/set.2024.npz"]


def test_the_synthetic_data_goes_into_a_folder_too(tmp_path):
    assert encode(tmp_path, "-o", "out/")["shards"] == ["out/synthetic.npz"]
    assert (tmp_path / "out/synthetic.npz").is_file()
