"""Fitted priors as other frameworks' settings, ready to paste."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..priors.levels import Grid
from ..priors.prior_set import PriorSet


class Snippet(NamedTuple):
    title: str
    caveat: str
    text: str


def snippets(priors: PriorSet) -> list[Snippet]:
    return [_yolov5(priors), _torchvision(priors), _caffe(priors), _opencv(priors)]


def _listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.6g}" for value in values)


def _yolov5(priors: PriorSet) -> Snippet:
    rows = [
        f"  - [{_listed(level.sides.flat)}]  # stride {level.step[0]:g}" for level in priors.levels
    ]
    caveat = "Train with --noautoanchor, or these may be replaced."
    first, last = priors.levels[0], priors.levels[-1]
    if (last.step[0] - first.step[0]) * (
        last.sides.prod(1).mean() - first.sides.prod(1).mean()
    ) < 0:
        caveat += " The finest level has the larger shapes here, and YOLOv5 reverses such rows."
    return Snippet("YOLOv5 YAML", caveat, "\n".join(["anchors:", *rows]))


def _torchvision(priors: PriorSet) -> Snippet:
    sizes, cells = [], []
    for level in priors.levels:
        sizes.append(f"({_listed(round(math.sqrt(w * h), 1) for w, h in level.sides)},)")
        middle = level.step[0] / 2
        corners = (
            [middle - w / 2, middle - h / 2, middle + w / 2, middle + h / 2] for w, h in level.sides
        )
        cells.append(
            f"    torch.tensor([{', '.join(f'[{_listed(box)}]' for box in corners)}]).float(),"
        )
    caveat = (
        "AnchorGenerator's arguments cannot express these: it pairs every size with every ratio, "
        "rounds to whole pixels and centres on a cell's corner. So they only give the count here, "
        "and cell_anchors is replaced. It takes the stride as image // map, which is right only "
        "if the image is a multiple of every stride."
    )
    lines = [
        "import torch",
        "from torchvision.models.detection.anchor_utils import AnchorGenerator",
        "",
        f"sizes = ({', '.join(sizes)},)",
        "generator = AnchorGenerator(sizes, aspect_ratios=((1.0,),) * len(sizes))",
        "generator.cell_anchors = [",
        *cells,
        "]",
    ]
    return Snippet("torchvision", caveat, "\n".join(lines))


def _layer(name: str, level: Grid, fields: str) -> str:
    step = f"{level.step[0]:g}"
    return (
        f'layer {{\n  name: "{name}" type: "PriorBox"\n'
        f'  bottom: "map{step}" bottom: "data" top: "{name}"\n'
        f"  prior_box_param {{ {fields} flip: false clip: false step: {step} variance: 1 }}\n}}"
    )


def _caffe(priors: PriorSet) -> Snippet:
    layers = [
        _layer(
            f"priors{i}_{k}",
            level,
            f"min_size: {max(round(math.sqrt(w * h)), 1)} aspect_ratio: {w / h:.6g}",
        )
        for i, level in enumerate(priors.levels)
        for k, (w, h) in enumerate(level.sides)
    ]
    caveat = (
        "Caffe's layer always adds a square of the same area, and its sizes are whole. So each "
        "shape is a layer with two priors to a cell (one, if it is a square), within a pixel or so "
        "of the fit. Name each bottom after your feature map of that stride."
    )
    return Snippet("Caffe prototxt", caveat, "\n".join(layers))


def _opencv(priors: PriorSet) -> Snippet:
    layers = [
        _layer(f"priors{i}", level, " ".join(f"width: {w:g} height: {h:g}" for w, h in level.sides))
        for i, level in enumerate(priors.levels)
    ]
    caveat = (
        "OpenCV's dnn module takes widths and heights, which give the fit as it is. Caffe does not."
    )
    return Snippet("Caffe prototxt for OpenCV", caveat, "\n".join(layers))
