"""The commands as whole processes with the kernels cached, from the file to the target file.

The peers only read their input. All files are synthetic, and lie in the system's cache.
"""

import functools
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import fastprior
from fixtures.coco_like import coco_like

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
COMMAND = "from fastprior.cli import main; main()"
HOTCOCO = "import hotcoco; print(len(hotcoco.COCO(sys.argv[1]).get_img_ids()))"
PLAIN_LOOP = """
import imagesize, pathlib
images = []
for file in sorted(pathlib.Path(sys.argv[1], "labels").glob("*.txt")):
    size = imagesize.get(f"{sys.argv[1]}/images/{file.stem}.jpg")
    images.append((size, [list(map(float, row.split())) for row in file.read_text().splitlines()]))
print(len(images))
"""


class Process:
    """A call gives the first line that it printed, as JSON."""

    megabytes = 0

    def __init__(self, code, *args):
        self.command = [sys.executable, "-c", PEAK + code, *map(str, args)]

    def __call__(self):
        printed = subprocess.run(self.command, capture_output=True, check=True).stdout
        self.megabytes = int(printed.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e6
        return json.loads(printed.splitlines()[0])


def write_coco(path, data, has_masks):
    """As in COCO's own files, the boxes are in no order, and a mask has 6 to 50 points."""
    random = np.random.default_rng(0)
    points = (random.uniform(0, 640, (1, 2 * n)).round(2) for n in random.integers(6, 52, 500))
    masks = [json.dumps(each.tolist() if has_masks else [], separators=",:") for each in points]
    images = [
        {"id": i, "height": height, "width": width, "file_name": f"{i:012}.jpg"}
        for i, (height, width) in enumerate(data.image_sizes.tolist())
    ]
    categories = [{"id": i, "name": name} for i, name in enumerate(data.class_names, 1)]
    owners = np.repeat(np.arange(len(data)), data.counts)
    boxes = fastprior.box_convert(data.boxes, "xyxy", "xywh").round(2)
    with path.open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for i, row in enumerate(random.permutation(len(boxes)).tolist()):
            file.write(
                f'{"," * (i > 0)}{{"segmentation":{masks[i % 500]},"area":1.5,"iscrowd":0,'
                f'"image_id":{owners[row]},"bbox":{boxes[row].tolist()},'
                f'"category_id":{data.labels[row]},"id":{i}}}'
            )
        file.write("]}")


def write_yolo(folder, data):
    @functools.cache
    def picture(height, width):
        Image.new("RGB", (width, height)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    for name in ("images", "labels"):
        (folder / name).mkdir()
    for i, image in enumerate(data):
        sides = image.image_sizes[0, [1, 0, 1, 0]]
        rows = np.c_[image.labels - 1, fastprior.box_convert(image.boxes, "xyxy", "cxcywh") / sides]
        np.savetxt(folder / f"labels/{i:012}.txt", rows, "%d" + " %.6f" * 4)
        (folder / f"images/{i:012}.jpg").write_bytes(picture(*image.image_sizes[0].tolist()))


@pytest.fixture(scope="session")
def data_set(tmp_path_factory):
    """The folder of so many images' files, which are written when first asked for."""

    @functools.cache
    def written(images, kind):
        folder, data = tmp_path_factory.mktemp("data"), coco_like(images)
        if kind == "yolo":
            write_yolo(folder, data)
        else:
            write_coco(folder / "a.json", data, kind == "masks")
            table = fastprior.read_annotations(folder / "a.json").to_arrow()
            pq.write_table(table, folder / "a.parquet")
        return folder

    return written


def time_process(measure, title, side, images, code, *args):
    def check(printed):
        assert (printed["images"] if code == COMMAND else printed) == images

    measure(title, side, Process(code, *args), check)


def encode(source):
    return COMMAND, "encode", source, "-o", source.parent / "targets.npz", "--json"


@pytest.mark.parametrize("side", ["fastprior", "fastprior, from Parquet", "hotcoco, only loading"])
@pytest.mark.parametrize("images", [5000, 120_000])
def test_coco(measure, data_set, size, images, side):
    count = size(images, 20)
    source = data_set(count, "masks") / ("a.parquet" if "Parquet" in side else "a.json")
    program = (HOTCOCO, source) if "hotcoco" in side else encode(source)
    time_process(measure, f"encode, COCO with masks, {images:,} images", side, count, *program)


@pytest.mark.parametrize("side", ["fastprior", "a plain loop, only reading"])
def test_yolo(measure, data_set, size, side):
    folder = data_set(count := size(30_000, 20), "yolo")
    program = encode(folder / "labels") if side == "fastprior" else (PLAIN_LOOP, folder)
    time_process(measure, "encode, YOLO, 30,000 images", side, count, *program)


@pytest.mark.parametrize("images", [120_000, 1_200_000])
@pytest.mark.parametrize("name", ["JSON", "Parquet"])
def test_ten_times_the_boxes(measure, data_set, size, name, images):
    source = data_set(count := size(images, 20), "boxes") / f"a.{name.lower()}"
    title = f"encode without masks, from {name}"
    time_process(measure, title, f"{images:,} images", count, *encode(source))


@pytest.mark.parametrize("command", ["coverage", "fit"])
def test_other_commands(measure, data_set, size, command):
    source = data_set(size(120_000, 20), "masks") / "a.parquet"
    process = Process(COMMAND, command, source, "--json")
    measure(f"{command}, from Parquet, 120,000 images", "fastprior", process)
