"""The scripts, at a tiny size, so that they do not rot."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from fastprior.io.synthetic import synthetic_annotations

from . import (
    agreement,
    fitting,
    loss_curve,
    scaling,
    tables,
    training_step,
)


@pytest.fixture(autouse=True)
def only_when_not_timing(size):
    size(False, True) or pytest.skip("run as scripts")


def test_scaling(tmp_path):
    scaling.draw(scaling.measure(side=128, repeats=1), tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_tables():
    def entry(group, name, seconds):
        return {"group": group, "name": name, "stats": {"median": seconds}, "extra_info": {}}

    sides = [("fastprior", 2e-4), ("floor", 1e-4), ("A", 9), ("B", 0.01), ("B", 0.03), ("B", 5)]
    run = {"benchmarks": [entry("NMS, ten", *side) for side in sides] + [entry("IoU", "A", 1)]}
    start = "<!-- times: NMS, (.*) ; Ours=>first ; floor ; closest ; others -->\n"
    page = tables.rewritten(f"{start}| old |\n<!-- end --> and more", run)
    assert (
        "| ten | 0.20 | 0.10 (0.50x) | B 30 (150x) | A 9,000 (45,000x), B 30 (150x) |\n\n<" in page
    )
    assert tables.rewritten(page, run) == page
    with pytest.raises(ValueError, match="only a table"):
        tables.rewritten(f"{start}Prose\n{start}<!-- end -->", run)
    with pytest.raises(ValueError, match="is not fastprior"):
        tables.rewritten("<!-- times: IoU ; fastprior=>first -->\n<!-- end -->", run)
    with pytest.raises(ValueError, match="no time for 'C'"):
        tables.rewritten("<!-- times: IoU ; C -->\n<!-- end -->", run)


def test_fitting():
    means = fitting.compare(synthetic_annotations(200))
    assert means["fit"][0] > max(means["stock"][0], means["k-means"][0])


def test_training_step(annotations):
    batch = training_step.batch_of(annotations, 64, 2, 5)
    seconds, megabytes = training_step.measure("yolov8n", batch, True, 1, "cpu")
    assert (len(batch[0][0]), seconds > 0) == (5, True)
    if sys.platform == "linux":
        # The kernel's own account of the peak, in kB. A slip in the units would be far off.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        assert megabytes == pytest.approx(int(peak) / 1e3, rel=0.5)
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
