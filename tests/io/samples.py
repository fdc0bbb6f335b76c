"""Small synthetic files."""

import io
import json

from PIL import Image


def coco():
    def annotation(image, category, bbox, **more):
        return {"id": 1, "image_id": image, "category_id": category, "bbox": bbox, **more}

    return {
        "images": [
            {"id": 9, "width": 200, "height": 100, "file_name": "caf\u00e9.jpg"},
            {"id": 0, "width": 50, "height": 50, "file_name": "empty.jpg"},
            {"id": 4, "width": 640, "height": 480, "file_name": "b.jpg"},
        ],
        "annotations": [
            annotation(4, 10, [100, 50, 300.5, 200], iscrowd=0),
            annotation(9, 2, [10, 20, 30, 40], segmentation=[[0, 0, 1, 1, 2, 0]]),
            annotation(
                4, 2, [0, 0, 64, 48], iscrowd=1, segmentation={"counts": [1], "size": [1, 1]}
            ),
            annotation(4, 2, [600, 400, 60, 90]),
            annotation(9, 10, [5, 5, 0, 10]),
        ],
        "categories": [
            {"id": 10, "name": "zebra"},
            {"id": 2, "name": "\u00e9lan"},
            {"id": 30, "name": "ant"},
        ],
    }


def save(folder, document, name="instances.json"):
    (folder / name).write_text(json.dumps(document))
    return folder / name


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def picture(height, width):
    file = io.BytesIO()
    Image.new("L", (width, height)).save(file, "PNG")
    return file.getvalue()
