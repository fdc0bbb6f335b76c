"""Runs the snippets of the README and of docs/, as a reader would.

A page's `python` blocks run in order in one process, and then the tests that they define. A `text`
block right after one is what it must print. Lines of `sh` blocks that call `fastprior` run too.
The simulator is on for a page that tells of it.
"""

import json
import re

import numpy as np

from ..processes import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
_COMMAND = re.compile(r"^(?:\.venv/bin/)?fastprior (.*)", re.M)
_PEER = re.compile(r"^(from|import) .*\b(cv2|torch|torchvision|transformers|ultralytics)\b", re.M)

_READER = """
    import contextlib, io, json, shlex, subprocess, sys
    names = {"__name__": "__main__"}
    for language, code, expected in json.loads(sys.argv[1]):
        if language == "sh":
            command = [sys.executable, "-m", "fastprior", *shlex.split(code, comments=True)]
            subprocess.run(command, check=True)
            continue
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert expected in ("", printed.getvalue()), f"{code}printed:\\n{printed.getvalue()}"
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()
"""


def steps(page):
    found = []
    for language, code, printed in _BLOCK.findall(page.read_text()):
        for part in _COMMAND.findall(code) if language == "sh" else [code]:
            found.append((language, part, printed))
    return found


def pages_with_snippets(*, need_peers):
    return [p for p in PAGES if steps(p) and bool(_PEER.search(p.read_text())) == need_peers]


def follow(page, folder):
    write_samples(folder)
    if "import onnxruntime" in page.read_text():
        write_photos(folder)
        write_model(folder, "yolo26n.onnx", "detect")
        write_model(folder, "yolo26n-seg.onnx", "segment")
    simulated = str(int("NUMBA_ENABLE_CUDASIM" in page.read_text()))
    # Ultralytics would look for a network, and write its settings into the user's home.
    settings = {
        "NUMBA_ENABLE_CUDASIM": simulated,
        "YOLO_OFFLINE": "1",
        "YOLO_CONFIG_DIR": str(folder),
    }
    run_script(folder, _READER, json.dumps(steps(page)), cwd=folder, **settings)


def write_samples(folder):
    """The synthetic files that snippets and docstrings name."""
    from fastprior.cli import app

    boxes = [(1, 1, [40, 60, 200, 180]), (1, 2, [300, 200, 12, 9]), (3, 1, [100, 50, 400, 380])]
    coco = {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in (1, 2, 3)
        ],
        "annotations": [
            {"id": n, "image_id": i, "category_id": c, "bbox": box, "area": 1, "iscrowd": 0}
            for n, (i, c, box) in enumerate(boxes, 1)
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    (folder / "instances.json").write_text(json.dumps(coco))
    (folder / "deploy.prototxt").write_text("""
        input: "data" input_dim: [1, 3, 300, 300]
        layer { type: "Pooling" bottom: "data" top: "map"
                pooling_param { kernel_size: 16 stride: 16 } }
        layer { type: "PriorBox" bottom: ["map", "data"] prior_box_param { min_size: 60 } }
    """)
    encode = ["encode", str(folder / "instances.json"), "-o", str(folder / "targets.npz")]
    app(encode, standalone_mode=False)


def write_photos(folder):
    import cv2

    (folder / "images").mkdir()
    for i in (1, 2, 3):
        cv2.imwrite(str(folder / "images" / f"{i}.jpg"), np.zeros((480, 640, 3), "uint8"))


def write_model(folder, name, task):
    """An ONNX file that finds the first box of instances.json in any photo."""
    from onnx import TensorProto, helper, numpy_helper, save

    outputs = {"output0": np.float32([[[40, 140, 240, 320, 0.9, 0]]])}
    if task == "segment":
        outputs["output0"] = np.insert(outputs["output0"], 6, 1, axis=2)
        outputs["output1"] = np.ones((1, 1, 160, 160), "float32")
    shapes = {"images": (1, 3, 640, 640)} | {name: part.shape for name, part in outputs.items()}
    values = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes
    ]
    constants = [numpy_helper.from_array(part, name) for name, part in outputs.items()]
    graph = helper.make_graph([], "constant", values[:1], values[1:], constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    metadata = {"task": task, "stride": "32", "end2end": "True", "names": "['cat', 'dog']"}
    helper.set_model_props(model, metadata)
    save(model, folder / name)
