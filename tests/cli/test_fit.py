"""`fastprior fit`, and the other commands with priors of the user's own."""

import html
import json
import re

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from fastprior import load_priors, load_targets, preset, read_prototxt
from fastprior.cli import app

from ..io.samples import coco, save, write


def command(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False).stdout


def test_a_fit_is_saved_reported_and_ready_to_paste(tmp_path):
    file, page = tmp_path / "fitted", tmp_path / "report.html"
    layout = "--image-size", "320x480", "--strides", "16, 32", "--per-cell", 2
    found = json.loads(command("fit", *layout, "-o", file, "--html", page, "--json"))
    assert [level.sides.tolist() for level in load_priors(file).levels] == found["shapes"]
    judged = json.loads(command("coverage", "--priors", file, "--resize", "letterbox", "--json"))
    assert judged["mean_best_iou"] == found["mean_best_iou"] > found["mean_best_iou_before"]
    assert re.search(r"1 +10x15 +32x32 +2 +300", command("priors", file))

    text = page.read_text()
    for side, key in (("before", "mean_best_iou_before"), ("after", "mean_best_iou")):
        assert re.search(rf"<h3>{side} .*mean best IoU {found[key]:.3f}", text)
    yolo, _, caffe, _ = map(html.unescape, re.findall("<pre>(.*?)</pre>", text, re.DOTALL))
    assert yaml.safe_load(yolo) == {"anchors": np.reshape(found["shapes"], (2, 4)).tolist()}
    maps = "".join(
        f'layer {{ type: "Pooling" bottom: "data" top: "map{s}" '
        f"pooling_param {{ kernel_size: {s} stride: {s} }} }}"
        for s in (16, 32)
    )
    net = f'input: "data" input_shape {{ dim: 1 dim: 3 dim: 320 dim: 480 }} {maps} {caffe}'
    layers = read_prototxt(write(tmp_path, {"net.prototxt": net}) / "net.prototxt").levels
    np.testing.assert_allclose([g.sides[-1] for g in layers], np.vstack(found["shapes"]), atol=1)


@pytest.mark.filterwarnings("always")
def test_the_summary_for_people(tmp_path):
    printed = command("fit", save(tmp_path, coco()), "--priors", "retinaface")
    assert re.search(
        r"3 boxes, letterbox to 640x640\nmean best IoU +0\.\d+ \(retinaface: 0", printed
    )
    assert "96x128" in printed  # 30 x 40, in an image 200 wide


def test_a_shard_of_another_resize_is_not_reused(tmp_path):
    args = "encode", save(tmp_path, coco()), "-o", f"{tmp_path}/shards/", "--json", "--resize"
    reused = [
        json.loads(command(*args, how))["reused"] for how in ("stretch", "letterbox", "letterbox")
    ]
    loaded = load_targets(tmp_path / "shards/instances.npz")
    assert (reused, loaded.resize, len(loaded.priors.levels)) == ([0, 0, 1], "letterbox", 6)
    assert loaded.boxes[0].tolist() == pytest.approx([0.05, 0.35, 0.2, 0.55])


def test_an_array_with_its_options_equals_its_preset(tmp_path):
    np.save(tmp_path / "ssd.npy", preset("ssd300").boxes)
    array = (tmp_path / "ssd.npy").rename(tmp_path / "SSD.NPY")
    options = "--image-size", 300, "--units", "fractions", "--variances", "0.1,0.1,0.2,0.2"
    command("priors", array, *options, "--save", tmp_path / "saved.npz")
    data, deltas = save(tmp_path, coco()), []
    for priors in (["ssd300"], [array, *options], [tmp_path / "saved.npz"]):
        command("encode", data, "-o", tmp_path / "t.npz", "--priors", *priors)
        deltas.append(load_targets(tmp_path / "t.npz").sparse.deltas.tolist())
    assert deltas[0] == deltas[1] == deltas[2] != []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("encode --priors a.npy --image-size 9", r"pass --units pixels\|fractions and --variances"),
        ("coverage --priors a.npy --units pixels", "pass --image-size$"),
        ("coverage --priors text.npy", "cannot load text.npy as a .npy array"),
        ("coverage --priors text.npz", "cannot load text.npz as a priors file"),
        ("coverage --priors saved.npz --image-size 512", "holds priors for 300x300"),
        ("encode --variances 1", "goes with a .npy array"),
        ("encode --resize pad", "resize must be one of"),
        ("fit --strides 8;16", "--strides must be numbers"),
        ("fit --per-cell 99", "from 1 to 128 shapes"),
        ("fit labels -o new.npz", "size"),
        ("fit --priors saved.npz -o saved.npz", "is also an input"),
    ],
)
def test_an_error_writes_nothing(tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(
        write(tmp_path, {"text.npy": "1 2", "text.npz": "3", "labels/a.txt": "0 0.5 0.5 0.1 0.1"})
    )
    np.save("a.npy", [[0, 0, 1, 1]])
    preset("ssd300").save("saved.npz")
    before = set(tmp_path.iterdir())
    with pytest.raises(ValueError, match=message):
        command(*args.split())
    assert set(tmp_path.iterdir()) == before
