"""Synthetic outputs of any family, like a trained model's: quiet, but for clusters on objects."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def synthetic_outputs(post, classes=80, images=1, objects=10, quiet=-9.0, seed=0):
    """float32 arrays in the family's order. `quiet` is the background's mean logit."""
    random, family = np.random.default_rng(seed), post.family
    scenes = [
        _scene(post, family.classes or classes, objects, quiet, random) for _ in range(images)
    ]
    columns = {name: np.stack([scene[name] for scene in scenes]) for name in scenes[0]}
    arrays = []
    for output in family.outputs:
        rows = np.concatenate([columns[name] for name in output.columns], axis=-1, dtype="float32")
        arrays += _laid_out(rows, output, post.priors)
    return [np.ascontiguousarray(array) for array in arrays]


def _laid_out(rows, output, priors):
    if not output.per_level:
        return [rows.transpose(0, 2, 1) if output.axes == "BCN" else rows]
    levels = np.split(rows, priors.level_offsets[1:-1], axis=1)
    if output.axes == "BNC":
        return levels
    maps = {}
    for level, grid in zip(levels, priors.levels, strict=True):
        planes = level.transpose(0, 2, 1).reshape(len(rows), -1, *grid.cells)
        maps.setdefault(grid.step, []).append(planes)
    return [np.concatenate(anchors, axis=1) for anchors in maps.values()]


def _scene(post, classes, objects, quiet, random):
    family, priors, image = post.family, post.priors, np.array(post.image_size[::-1])
    corners = priors.boxes * (np.tile(image, 2) if priors.normalized else 1)
    centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    count, has_shapes = len(priors), family.anchors or family.priors not in (None, "fcos")
    middles, sizes = centres.astype(float), np.clip(sides * 2, 0, 100).astype(float)
    logits, gates = random.normal(quiet, 1, (count, classes)), random.normal(quiet, 1, (count, 1))
    for _ in range(objects):
        size = random.uniform(0.08, 0.25, 2) * np.maximum(image, 200)
        middle = random.uniform(0, 1, 2) * image
        distance = np.abs((centres - middle) / size).max(axis=1)
        if has_shapes:
            distance += np.abs(np.log(sides / size)).max(axis=1) / 8
        near = np.flatnonzero(distance < 0.45)
        strength = 3.5 - 16 * distance[near]
        middles[near], sizes[near] = middle, size
        for label, drop in zip(random.integers(classes, size=2), (2.5, 0), strict=True):
            logits[near, label] = strength - drop + random.normal(0, 1, len(near))
        gates[near, 0] = strength + random.normal(2, 1, len(near))
    middles += random.normal(0, 0.08, (count, 2)) * sizes
    sizes *= np.exp(random.normal(0, 0.12, (count, 2)))
    if family.background:
        logits = np.c_[-logits.max(axis=1), logits]
    activate = (lambda x: x) if family.logits else sigmoid
    return {
        "box": _encoded(post, middles - centres, sizes, centres, sides, random),
        "scores": activate(logits),
        "objectness": activate(gates),
        "points": random.normal(0, 2, (count, 2 * family.points)),
    }


def _encoded(post, shifts, sizes, centres, sides, random):
    family, levels = post.family, post.priors.levels
    if family.coding == "yolov5":
        steps = np.repeat([grid.step[0] for grid in levels], [grid.size for grid in levels])
        shares = np.c_[(shifts / steps[:, None] + 1) / 2, np.sqrt(sizes / sides) / 2]
        return -np.log(1 / shares.clip(0.02, 0.98) - 1)
    pairs = {
        "cxcywh": (centres + shifts, sizes),
        "offsets": (shifts, sizes),
        "deltas": (shifts / sides, np.log(sizes / sides)),
        "distances": ((sizes / 2 - shifts) / sides, (sizes / 2 + shifts) / sides),
    }
    numbers = np.hstack(pairs[family.coding]) / post.priors.variances
    if family.bins > 1:
        bells = -((np.arange(family.bins) - numbers[..., None]) ** 2).reshape(len(numbers), -1)
        return bells + random.normal(0, 0.3, bells.shape)
    return numbers[:, [1, 0, 3, 2]] if family.y_first else numbers
