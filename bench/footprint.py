"""Time and peak memory of whole processes, on synthetic files. Linux only.

python -m bench.footprint
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fastprior.io.synthetic import synthetic_annotations

PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
ENCODE = "from fastprior.cli import main; main()"
FIRST_TARGETS = "import fastprior as f; f.Assigner(f.preset('ssd300'))([[0.1, 0.1, 0.5, 0.5]])"
MILLION_PRIORS = """
import numpy as np, fastprior
corners = np.indices((1024, 1024), np.float32).reshape(2, -1).T * 8
priors = np.hstack([corners, corners + 8])
fastprior.Assigner(priors, variances=1)(priors[:1_000_000:500])
"""


def write_coco(path, images, mask_points=0):
    data, random = synthetic_annotations(images), np.random.default_rng(0)
    sizes = enumerate(data.image_sizes.tolist())
    head = {
        "images": [
            {"id": i, "height": h, "width": w, "file_name": f"{i:012}.jpg"} for i, (h, w) in sizes
        ]
    }
    mask = [random.uniform(0, 640, 2 * mask_points).round(2).tolist()]
    owners = np.repeat(np.arange(images), data.counts).tolist()
    with path.open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for i, (image, (x1, y1, x2, y2)) in enumerate(
            zip(owners, data.boxes.tolist(), strict=True)
        ):
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            record = {
                "segmentation": mask,
                "area": 1.5,
                "iscrowd": 0,
                "image_id": image,
                "bbox": box,
                "category_id": 1,
                "id": i,
            }
            file.write("," * (i > 0) + json.dumps(record, separators=",:"))
        file.write("]}")


def run(code, *args):
    """Median seconds and peak megabytes of three runs, after one that fills the kernel cache."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", PEAK + code, *args], capture_output=True, check=True
        )
        seconds.append(time.perf_counter() - start)
    return np.median(seconds[1:]), int(done.stdout.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(files=((5000, 0), (50_000, 0), (118_287, 30))):
    yield "import to first targets", *run(FIRST_TARGETS)
    yield "a million priors, 2,000 boxes", *run(MILLION_PRIORS)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "coco.json")
        for images, mask_points in files:
            write_coco(source, images, mask_points)
            name = f"encode {images:,} images, {source.stat().st_size / 1e6:.0f} MB"
            yield name, *run(ENCODE, "encode", source, "-o", Path(folder, "targets.npz"))


if __name__ == "__main__":
    for name, seconds, megabytes in measure():
        print(f"{name:<36}{seconds:8.2f} s{megabytes:8.0f} MB")
