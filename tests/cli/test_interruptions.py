"""Writers that fail, are killed, or meet each other."""

import contextlib
import functools
import os
import signal
import subprocess
import sys

import pytest

from fastprior import load_targets
from fastprior._util.atomic import remove_partials, replacing

from ..io.samples import coco, save
from ..processes import ROOT, run
from .test_encode import command

LIMITED = """
import resource
from fastprior.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
main()
"""


def test_a_live_writers_partial_file_is_left_alone(tmp_path):
    path = tmp_path / "out"
    with replacing(path) as first:
        first.write(b"first")
        with replacing(path) as second:
            second.write(b"second")
        remove_partials(path)
        assert path.read_bytes() == b"second"
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"first", ["out"])


@contextlib.contextmanager
def waiting_writer(folder):
    """A command with its partial file open and its input, a pipe, still to come."""
    os.mkfifo(folder / "pipe")
    args = [sys.executable, "-m", "fastprior", "coverage", "pipe", "--html", "out"]
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    heed = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # also under nohup
    with (
        subprocess.Popen(args, cwd=folder, env=env, preexec_fn=heed) as process,
        (folder / "pipe").open("w"),
    ):
        (folder / "pipe").unlink()
        assert len(list(folder.glob(".out.*.partial"))) == 1
        yield process


@pytest.mark.parametrize(("stop", "left"), [(signal.SIGHUP, 0), (signal.SIGKILL, 1)])
def test_a_rerun_leaves_nothing_of_a_killed_run(tmp_path, stop, left):
    with waiting_writer(tmp_path) as process:
        process.send_signal(stop)
        process.wait()
    assert len(os.listdir(tmp_path)) == left
    assert command("encode", save(tmp_path, coco()), "-o", "out", cwd=tmp_path).returncode == 0
    assert sorted(os.listdir(tmp_path)) == ["instances.json", "out"]
    assert len(load_targets(tmp_path / "out")) == 3


@pytest.mark.parametrize("args", [("encode", "instances.json"), ("priors", "ssd300")])
def test_a_failed_write_names_the_output(tmp_path, args):
    save(tmp_path, coco())
    done = run("-c", LIMITED, *args, "-o", "big.npy", cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (1, ["instances.json"])
    assert done.stderr.splitlines()[-1].startswith("error: cannot write big.npy: ")
