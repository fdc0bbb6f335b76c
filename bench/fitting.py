"""Mean best IoU of stock anchors, k-means and `fit_priors`, and the time that a fit takes.

python -m bench.fitting [ANNOTATIONS...]
"""

import dataclasses
import sys
import time

import numpy as np

import fastprior
from fastprior.io.annotations import resized
from fastprior.io.synthetic import synthetic_annotations
from fastprior.priors.generators import YOLOV5_ANCHORS, centred_shapes

STRIDES = (8, 16, 32)


def on_grid(shapes):
    return centred_shapes(shapes, STRIDES, image_size=640)


def k_means(data, restarts=5):
    """As in YOLOv2: the distance is 1 - IoU of centred shapes. The best run, sorted by area."""
    boxes = resized(data, on_grid(YOLOV5_ANCHORS), "letterbox").boxes
    sides, random, runs = boxes[:, 2:] - boxes[:, :2], np.random.default_rng(0), []
    for _ in range(restarts):
        shapes = random.choice(sides, 9, replace=False)
        for _ in range(40):
            overlap = np.minimum(sides[:, :1], shapes[:, 0]) * np.minimum(
                sides[:, 1:], shapes[:, 1]
            )
            ious = overlap / (sides.prod(1)[:, None] + shapes.prod(1) - overlap)
            nearest = ious.argmax(1)
            for k in np.unique(nearest):
                shapes[k] = sides[nearest == k].mean(0)
        runs.append((ious.max(1).mean(), shapes[np.argsort(shapes.prod(1))]))
    return on_grid(max(runs, key=lambda run: run[0])[1].reshape(3, 3, 2))


def fitted(data):
    return fastprior.fit_priors(data, image_size=640, strides=STRIDES)


def half(data, parity):
    """Every other image keeps its boxes."""
    keeps = np.arange(len(data)) % 2 == parity
    rows = np.repeat(keeps, data.counts)
    return dataclasses.replace(
        data, boxes=data.boxes[rows], labels=data.labels[rows], counts=data.counts * keeps
    )


def mean_best_iou(data, priors):
    return fastprior.coverage(data, priors, resize="letterbox").best_iou.mean(dtype=float)


def compare(data):
    """For each method: on the boxes that it saw, and on one half after seeing the other."""
    methods = {"stock": lambda _: on_grid(YOLOV5_ANCHORS), "k-means": k_means, "fit": fitted}
    return {
        name: (mean_best_iou(data, make(data)), mean_best_iou(half(data, 1), make(half(data, 0))))
        for name, make in methods.items()
    }


if __name__ == "__main__":
    for path in sys.argv[1:] or [None]:
        data = fastprior.read_annotations(path) if path else synthetic_annotations(5000)
        print(f"{path or 'synthetic'}: {len(data.boxes):,} boxes")
        for name, (seen, held_out) in compare(data).items():
            print(f"  {name:<8} {seen:.4f}, held out {held_out:.4f}")
    large = synthetic_annotations(137_000)
    start = time.perf_counter()
    fitted(large)
    print(f"{len(large.boxes):,} synthetic boxes: {time.perf_counter() - start:.2f} s")
