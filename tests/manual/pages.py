"""Runs the snippets of the README and of docs/, as a reader would.

A page's `python` blocks run in order in one process, and then the tests that they define. A `text`
block right after one is what it must print. Lines of `sh` blocks that call `fastprior` run too.
The simulator is on for a page that tells of it.
"""

import json
import re

from ..processes import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
_COMMAND = re.compile(r"^(?:\.venv/bin/)?fastprior (.*)", re.M)
_PEER = re.compile(r"^(from|import) .*\b(torch|torchvision|transformers|ultralytics)\b", re.M)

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
        "images": [{"id": i, "width": 640, "height": 480} for i in (1, 2, 3)],
        "annotations": [{"image_id": i, "category_id": c, "bbox": box} for i, c, box in boxes],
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
