"""The scripts, at a tiny size, so that they do not rot."""

import subprocess
import sys

import numpy as np
import pytest

from fastprior.io.synthetic import synthetic_annotations

from . import (
    agreement,
    contention,
    first_call,
    fitting,
    footprint,
    loss_curve,
    scaling,
    training_step,
)


@pytest.fixture(autouse=True)
def only_when_not_timing(size):
    size(False, True) or pytest.skip("run as scripts")


def test_scaling(tmp_path):
    scaling.draw(scaling.measure(side=128, repeats=1), tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_footprint():
    assert [megabytes > 50 for _, _, megabytes in footprint.measure([(10, 3)])] == [True] * 3


def test_first_call_starts_from_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    probe = "import os; assert not os.listdir(os.environ['NUMBA_CACHE_DIR'])"
    (tmp_path / "kernel").touch()
    assert first_call.seconds("-c", probe) > 0
    with pytest.raises(subprocess.CalledProcessError):  # A failed command has no time.
        first_call.measure(["priors", "no-such-preset"], 1)


def test_contention():
    means = contention.measure(2, pause=0, loads=(1,))
    assert list(means) == [1]
    assert min(means[1]) > 0


def test_fitting():
    means = fitting.compare(synthetic_annotations(200))
    assert means["fit"][0] > max(means["stock"][0], means["k-means"][0])


def test_training_step(annotations):
    batch = training_step.batch_of(annotations, 64, 2, 5)
    seconds, megabytes = training_step.measure("yolov8n", batch, True, 1, "cpu")
    assert (len(batch[0][0]), seconds > 0, megabytes > 50) == (5, True, True)
    if sys.platform == "linux":
        seconds, added = training_step.measure_loss("yolov8n", batch, True, 1, "cpu")
        assert (seconds > 0, 0 <= added < megabytes) == (True, True)


def test_agreement(annotations):
    positives, turned, _ = agreement.measure("fcos", annotations, 2, (128, 128), 2)
    assert positives > turned == 0


@pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit|pin_memory).*")
def test_loss_curve(tmp_path, threads):
    import torch

    data = loss_curve.write_data(tmp_path, 16)
    theirs, ours = (loss_curve.curve("yolo11n", data, 2, how) for how in ("without", "with"))
    torch.set_num_threads(threads)  # Ultralytics sets its own.
    assert ours.shape == (2, 3)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
