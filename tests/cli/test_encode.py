import json
import os
import re

import numpy as np
import pytest

from fastprior import load_targets, preset
from fixtures import oracles

from ..io.samples import coco, save
from ..processes import run
from ..support import SIMULATED


def command(*args, **keywords):
    """Whether a run has to compile depends on the tests before it, so that line is dropped."""
    done = run("-m", "fastprior", *args, **keywords)
    done.stderr = re.sub("Compiling kernels.*\n", "", done.stderr)
    return done


def test_encodes_a_file(tmp_path, backend):
    document = coco()
    document["annotations"].append(document["annotations"][0])  # The first copy loses its priors.
    document["annotations"].append({**document["annotations"][0], "bbox": [5000, 0, 9, 9]})
    args = save(tmp_path, document), "--device", backend.name, "-o", tmp_path / "out", "--json"
    done = command("encode", *args, NUMBA_ENABLE_CUDASIM=str(int(SIMULATED)))
    assert (done.returncode, done.stderr) == (0, "")
    loaded, priors = load_targets(tmp_path / "out"), preset("ssd300").boxes
    big, small = [100, 50, 400.5, 250], [600, 400, 660, 490]
    images = [
        np.divide([[10, 20, 40, 60]], [200, 100] * 2),
        np.empty((0, 4)),
        np.divide([big, small, big, [5000, 0, 5009, 9]], [640, 480] * 2),
    ]
    expected = np.stack([oracles.match(priors, boxes.astype("f4")) for boxes in images])
    dense = loaded.dense(range(3))
    np.testing.assert_array_equal(dense.matched, expected)
    np.testing.assert_array_equal(dense.labels[2], np.array([2, 1, 2, 2, 0])[expected[2]])
    summary = json.loads(done.stdout)
    figures = {"images": 3, "boxes": 5, "skipped": 2, "priors": 8732, "unmatched": 1}
    assert summary.items() >= {**figures, "positives": (expected >= 0).sum()}.items()
    assert summary["skipped_by_reason"] == loaded.skipped == {"crowd": 1, "no_area": 1}


def test_without_a_file_it_runs_on_synthetic_data_in_batches(tmp_path):
    done = command("encode", "-o", "demo.npz", cwd=tmp_path)
    assert "synthetic" in done.stdout
    assert "images per second" in done.stdout
    loaded = load_targets(tmp_path / "demo.npz")
    images = np.split(loaded.boxes, np.cumsum(loaded.box_counts)[:-1])
    for image in (0, 255, 256, 511):
        expected = oracles.match(loaded.priors.boxes, images[image])
        np.testing.assert_array_equal(loaded.dense(image).matched, expected)


def test_a_file_without_images(tmp_path):
    path = save(tmp_path, {"images": [], "annotations": []})
    assert (
        json.loads(command("encode", path, "--json", "-o", tmp_path / "o.npz").stdout)["images"]
        == 0
    )
    assert len(load_targets(tmp_path / "o.npz")) == 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["missing.json"], "missing.json: No such file"),
        (["[red]\x1b[2J\n.json"], r"[red]\x1b[2J\n.json: No such file"),
        (["cut.json"], "cut.json: not valid JSON"),
        (["results.json"], "results list"),
        (["--priors", "ssd301"], "'ssd301'"),
        (["--image-size", "big"], "--image-size must be HxW"),
        (["--rule", "yolo"], "rule must be one of"),
        (["--device", "tpu"], "device must be one of"),
        (["--device", "cuda"], "device 'cuda' is not available"),
        (["-o", "no/such/folder.npz"], "cannot write no/such/folder.npz"),
        (["cut.json", "results.json"], "-o must be a folder"),
        (["cut.json", "cut.json", "-o", "new"], "would both write cut.npz"),
        (["--classes", "none.txt"], "none.txt: No such file"),
        (["cut.json", "-o", "./cut.json"], "is also an input"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(tmp_path, args, cause):
    files = {"old.npz": "old", "cut.json": '{"images": [', "results.json": '[{"image_id": 1}]'}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = command("encode", "-o", "old.npz", *args, cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_an_output_that_is_no_regular_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    done = command("encode", "-o", "pipe", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "not a regular file" in done.stderr
    assert (tmp_path / "pipe").is_fifo()
