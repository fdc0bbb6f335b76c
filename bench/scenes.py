"""Each assigner with its usual settings, on given boxes and synthetic predictions."""

from typing import NamedTuple

import numpy as np

import fastprior

THREE, FIVE = (8, 16, 32), (8, 16, 32, 64, 128)
# The class, its strides, the other arguments of its grid, and its settings.
STOCK = {
    "task-aligned": (fastprior.TaskAlignedAssigner, THREE, {}, {}),
    "end-to-end": (fastprior.TaskAlignedAssigner, THREE, {}, {"top_k": 7, "final_k": 1}),
    "focal": (fastprior.HungarianAssigner, (), {}, {}),
    "softmax": (fastprior.HungarianAssigner, (), {}, {"class_cost": "softmax", "class_weight": 1}),
    "atss": (fastprior.ATSSAssigner, FIVE, {"offset": 0, "scale": 8}, {}),
    "simota": (fastprior.SimOTAAssigner, THREE, {}, {}),
    "soft-label": (fastprior.SoftLabelAssigner, THREE, {"offset": 0}, {}),
    "fcos": (fastprior.FCOSAssigner, FIVE, {"offset": 0}, {}),
    "max-iou": (fastprior.MaxIoUAssigner, (), {}, {}),
}
HUNGARIAN = ("focal", "softmax")
PROBABILITIES = ("task-aligned", "end-to-end", "simota")
PREDICTING = (*PROBABILITIES, "soft-label", *HUNGARIAN)


class Case(NamedTuple):
    name: str
    priors: fastprior.PriorSet | None
    settings: dict
    boxes: list
    labels: list
    inputs: dict  # the call's keywords

    def assigner(self, **more):
        priors = () if self.name in HUNGARIAN else (self.priors,)
        return STOCK[self.name][0](*priors, **self.settings | more)

    def run(self, **more):
        return self.assigner(**more)(self.boxes, self.labels, **self.inputs)


def letterboxed(annotations, size, first=0, images=16, seed=None):
    """Boxes on whole pixels, which tie often; or with a seed, scaled and shifted at random."""
    random, boxes, labels = np.random.default_rng(seed), [], []
    classes = np.unique(annotations.labels, return_inverse=True)[1] % 80
    for image in range(first, first + images):
        rows = slice(*annotations.offsets[image : image + 2])
        photo = annotations.image_sizes[image]
        scale = (size / photo).min() * (1 if seed is None else random.uniform(0.7, 1))
        shift = (size - photo * scale)[::-1] * (0.5 if seed is None else random.random())
        own = annotations.boxes[rows] * scale + np.tile(shift, 2)
        own = (own.round() if seed is None else own).astype("float32")
        real = (own[:, 2:] > own[:, :2]).all(axis=1)
        boxes.append(own[real])
        labels.append(classes[rows][real])
    return boxes, labels


def crowd(count, size, seed=0):
    """One image of boxes from 6 to 40 pixels a side, in three classes."""
    random = np.random.default_rng(seed)
    sides = random.uniform(6, 40, (count, 2))
    corners = random.random((count, 2)) * (size[::-1] - sides)
    return [np.hstack([corners, corners + sides]).astype("float32")], [random.integers(0, 3, count)]


def case(name, boxes, labels, size, *, trained=True, seed=0, classes=80, layout=None, **settings):
    """`layout` is the strides, or the number of queries, or for max-IoU the priors."""
    _, strides, grid, stock = STOCK[name]
    random, priors, inputs = np.random.default_rng(seed), None, {}
    if name in HUNGARIAN:
        scale = np.float32([*size[::-1]] * 2)
        boxes = [fastprior.box_convert(own / scale, "xyxy", "cxcywh") for own in boxes]
        shape = layout or (300 if name == "focal" else 100), classes + (name == "softmax")
        made = [
            _queries(random, *image, shape, trained) for image in zip(boxes, labels, strict=True)
        ]
    elif name == "max-iou":
        priors = fastprior.preset("retinanet", size) if layout is None else layout
    else:
        priors = fastprior.point_grid(size, layout or strides, **grid)
    if name in PREDICTING and priors:
        images = zip(boxes, labels, strict=True)
        made = [_head(random, *image, priors, classes, trained) for image in images]
    if name in PREDICTING:
        scores, predicted = (np.stack(part, dtype="float32") for part in zip(*made, strict=True))
        scores = 1 / (1 + np.exp(-scores)) if name in PROBABILITIES else scores
        inputs = {"scores": scores, "predicted": predicted}
    return Case(name, priors, stock | settings, boxes, labels, inputs)


def points_and_strides(priors):
    strides = np.repeat([grid.step[1] for grid in priors.levels], np.diff(priors.level_offsets))
    return (priors.boxes[:, :2] + priors.boxes[:, 2:]) / 2, strides.astype("float32")


def _head(random, boxes, labels, priors, classes, trained):
    """Untrained, every point predicts much the same box around itself, and low scores. Half
    trained, it predicts the smallest box that holds it, and the better the surer it is."""
    points, strides = points_and_strides(priors)
    logits = random.standard_normal((len(points), classes), "float32") * (1 if trained else 0.3) - 7
    reach = (
        random.gamma(6, 0.5, (len(points), 4))
        if trained
        else random.normal(7.5, 0.3, (len(points), 4))
    )
    predicted = np.tile(points, 2) + reach * np.outer(strides, [-1, -1, 1, 1])
    if trained:
        for row in np.argsort(-fastprior.box_area(boxes)):
            box = boxes[row]
            inside = np.flatnonzero(((points > box[:2] - 2) & (points < box[2:] + 2)).all(axis=1))
            sides = box[2:] - box[:2]
            away = np.abs(points[inside] - (box[:2] + box[2:]) / 2) / (sides + 4)
            error = random.normal(0, 0.05 + 0.2 * np.tile(away, 2)).clip(-0.4, 0.4)
            predicted[inside] = box + error * np.tile(sides, 2)
            logits[inside, labels[row]] = random.normal(1 - 6 * np.abs(error).sum(axis=1), 0.7)
    return logits, predicted


def _queries(random, boxes, labels, shape, trained):
    """Untrained queries are nearly alike. Half trained, two or three compete for each box."""
    logits = random.normal(-4, 0.5, shape)
    if not trained:
        return logits, random.normal(0.5, 0.02, (shape[0], 4))
    predicted = random.uniform([0, 0, 0.02, 0.02], [1, 1, 0.4, 0.4], (shape[0], 4))
    if len(boxes):
        queries = random.permutation(shape[0])[: 3 * len(boxes)]
        rows = random.integers(0, len(boxes), len(queries))
        error = random.normal(0, 0.15, (len(queries), 4)).clip(-0.8, 0.8)
        predicted[queries] = boxes[rows] + error * np.tile(boxes[rows, 2:], 2)
        logits[queries, labels[rows]] += random.normal(4, 1, len(queries))
    return logits, predicted
