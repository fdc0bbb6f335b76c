"""Records what a release promises: its signatures, its flags and a pickle of each public class.

In a checkout of the release: python path/to/record.py tests/releases/COMMIT
"""

import dataclasses
import inspect
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

import fastprior
from fastprior.cli import app

COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "height": 40, "width": 60}],
    "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": [5, 5, 30, 20]}],
    "categories": [{"id": 3, "name": "cat"}],
}
BOXES = np.float32([[0.1, 0.1, 0.6, 0.5], [0.5, 0.4, 0.9, 0.9]])
ROW = np.float32([[4, 4, 20, 30, 0.75, 3, 1]])
OUTPUTS = np.linspace(0.2, 0.6, 8 * 20, dtype="float32").reshape(1, 8, 20)


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(name, kind):
    """Methods with their parameters; other attributes with None."""
    found = {}
    for attribute in dir(kind):
        value = getattr(kind, attribute)
        is_ours = str(getattr(value, "__module__", "")).startswith("fastprior")
        if attribute[0] != "_" or (is_ours and attribute in ("__call__", "__len__", "__getitem__")):
            found[f"{name}.{attribute}"] = parameters(value) if callable(value) else None
    return found


def interface(objects):
    named = {name: getattr(fastprior, name) for name in fastprior.__all__}
    named |= {f"mirror.{name}": getattr(named["mirror"], name) for name in named["mirror"].__all__}
    signatures = {name: parameters(value) for name, value in named.items() if callable(value)}
    fields = {}
    for kind in map(type, objects.values()):
        signatures |= members(kind.__name__, kind)
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
            fields[kind.__name__] = [name for name in names if name[0] != "_"]
    flags = {
        name: {flag: repr(p.default) for p in command.params for flag in p.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }
    return {"signatures": signatures, "fields": fields, "flags": flags}


def objects():
    """One of each public class, by name."""
    layer = fastprior.PriorBox(8, 16, 2, image_size=32, variances=(0.1, 0.1, 0.2, 0.2))
    priors = fastprior.PriorSet.from_layers([(layer, 4), (layer, 2)])
    assigner = fastprior.Assigner(priors, rule="retinanet", positive=0.45, ignore=-9)
    scores = np.linspace(0, 1, 2 * len(priors), dtype="float32").reshape(1, -1, 2)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "boxes.json")
        path.write_text(json.dumps(COCO))
        annotations = fastprior.read_annotations(path)
    points = fastprior.point_grid(32, (8, 16), offset=0, scale=2)
    fcos = fastprior.FCOSAssigner(points, radius=2, coding="distances", background=9)
    output = fastprior.Output(["box", "scores", "points"], "BCN")
    family = fastprior.Family([output], "offsets", 32, strides=[8, 16], points=1, top_k=7)
    post = fastprior.Postprocessor(family, score_threshold=0.4, weighted=True)
    made = [
        points.levels[0],
        fcos,
        fcos(32 * BOXES, [3, 4], [1, 1]),
        fcos.sparse(32 * BOXES, [3, 4], [1, 1]),
        fastprior.ATSSAssigner(points, top_k=4, ignore_iof=0.5),
        fastprior.HungarianAssigner(class_cost="softmax", l1_weight=3, box_format="xyxy"),
        fastprior.MaxIoUAssigner(points, positive=0.45, rescue="first", coding="deltas"),
        fastprior.SimOTAAssigner(points, radius=2, invalid="skip"),
        fastprior.SoftLabelAssigner(points, top_k=5),
        fastprior.TaskAlignedAssigner(points, top_k=4, final_k=2),
        output,
        family,
        post,
        post(OUTPUTS),
        fastprior.Postprocessor("yolo-end2end-pose", 32, points=1)(np.c_[ROW, 20, 0.5]),
        fastprior.Postprocessor("yolo-end2end-obb", 32)(ROW),
        fastprior.Postprocessor("yolo-end2end-seg", 32, prototypes=1)([ROW, np.ones((1, 8, 8))]),
        fastprior.Letterbox((30, 50), 32, align="corner"),
        fastprior.box_pairs(BOXES),
        augment := fastprior.Augmenter(32, zoom_out=(1, 2), degrees=10),
        augment(40 * BOXES, [3, 4], [1, 1], photo_sizes=64, seeds=[0, 1]),
        tiling := fastprior.Tiling((40, 70), 32),
        tiling.split(40 * BOXES),
        layer,
        priors,
        assigner,
        assigner(BOXES, [3, 4], [1, 1]),
        assigner.sparse(BOXES, [3, 4], [1, 1]),
        fastprior.detect(priors, np.zeros((1, len(priors), 4), "float32"), scores, background=0),
        annotations,
        fastprior.coverage(annotations, priors),
        fastprior.load_targets(Path(__file__).parents[1] / "data/targets_v1.npz"),
    ]
    named = {type(value).__name__: value for value in made}
    assert named.keys() == {name for name in fastprior.__all__ if name[0].isupper()}
    return named


if __name__ == "__main__":
    stem, made = sys.argv[1], objects()
    parts = [
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
        for part, rows in interface(made).items()
    ]
    Path(f"{stem}.json").write_text("{\n" + "\n},\n".join(parts) + "\n}\n}\n")
    Path(f"{stem}.pickle").write_bytes(pickle.dumps(made))
