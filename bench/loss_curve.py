"""A small YOLO's loss, epoch by epoch, without and with the adapter. The images are synthetic.

python -m bench.loss_curve [--epochs N] [--images N] [MODEL]

A third run has no adapter, and starts from weights that differ in their last bit. It shows how far
rounding alone takes two runs apart.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageDraw

from fixtures import originals

SIDE, COLOURS = 128, ["red", "green", "blue"]


def write_data(folder, images):
    random = np.random.default_rng(0)
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number in range(images):
        image, lines = Image.fromarray(random.integers(80, 160, (SIDE, SIDE, 3), "uint8")), []
        for label in random.integers(0, len(COLOURS), random.integers(1, 4)):
            sides = random.uniform(0.15, 0.5, 2)
            centre = random.uniform(sides / 2, 1 - sides / 2)
            corners = SIDE * np.concatenate([centre - sides / 2, centre + sides / 2])
            ImageDraw.Draw(image).rectangle(corners.tolist(), COLOURS[label])
            lines.append(" ".join(map(str, [label, *centre, *sides])))
        image.save(folder / "images" / f"{number}.png")
        (folder / "labels" / f"{number}.txt").write_text("\n".join(lines))
    data = folder / "data.yaml"
    data.write_text(f"path: {folder}\ntrain: images\nval: images\nnames: {COLOURS}\n")
    return data


def curve(name, data, epochs, how):
    """(epochs, 3) means of the box, class and distance terms."""
    from ultralytics import YOLO

    from fastprior.adapters.ultralytics import install

    def nudge(trainer):
        for weight in trainer.model.parameters():
            weight.data = torch.nextafter(weight.data, weight.data * 2)

    model, rows = YOLO(f"{name}.yaml"), []
    installed = install(model) if how == "with" else None
    if how == "nudged":
        model.add_callback("on_train_start", nudge)
    model.add_callback("on_train_epoch_end", lambda t: rows.append([*map(float, t.tloss.values())]))
    small = {"imgsz": SIDE, "batch": 8, "nbs": 8, "workers": 0, "device": "cpu", "mosaic": 0}
    quiet = {"plots": False, "val": False, "verbose": False, "pretrained": False}
    # The check of the font would download one.
    with mock.patch("ultralytics.data.utils.check_font"), originals.stable_topk():
        model.train(data=str(data), project=data.parent, epochs=epochs, **small, **quiet)
    assert installed is None or installed.calls
    return np.array(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="yolo11n", metavar="MODEL")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--images", type=int, default=128)
    given, hows = parser.parse_args(), ("without", "with", "nudged")
    with tempfile.TemporaryDirectory() as folder:
        data = write_data(Path(folder), given.images)
        totals = [curve(given.name, data, given.epochs, how).sum(axis=1) for how in hows]
    for how, total in zip(hows, totals, strict=True):
        print(f"{how:<8}", *(f"{value:8.4f}" for value in total))


if __name__ == "__main__":
    main()
