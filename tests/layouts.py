"""Synthetic layouts of boxes that defeat a uniform grid, or a matcher that takes boxes in turn.

Each is a function of a generator and a count. The tests check their results, and
bench/test_growth.py their cost.
"""

import numpy as np


def _boxes(corners, sides):
    return np.hstack([corners, corners + sides])


def patch(random, count):
    """Disjoint 10 px boxes."""
    return _boxes(12.0 * np.column_stack(np.divmod(np.arange(count), int(count**0.5))), 10)


def two_patches(random, count):
    return np.vstack([patch(random, count // 2), patch(random, count - count // 2) + 1e6])


def patch_and_image(random, count):
    """The large box comes last, and `scored` gives it the lowest score."""
    boxes = patch(random, count - 1)
    return np.vstack([boxes, [0, 0, boxes.max(), boxes.max()]])


def padded(random, count):
    return np.vstack([patch(random, count // 10), np.zeros((count - count // 10, 4))])


def diagonal(random, count):
    return _boxes(np.arange(count)[:, None] * 4 + random.uniform(0, 8, (count, 2)), 10)


def far_clusters(random, count):
    """Eight crowds, each four times as far out as the last."""
    spread = random.uniform(0, 4 * count**0.5, (count, 2))
    return _boxes(spread + 100 * 4.0 ** random.integers(8, size=(count, 1)), 10)


def all_sizes(random, count):
    sides = 2 ** random.uniform(0, 10, (count, 1)) * random.uniform(0.7, 1.4, (count, 2))
    return _boxes(random.uniform(0, 30 * count**0.5, (count, 2)), sides)


def crossed_strips(random, count):
    """Long thin boxes, half of them upright."""
    corners = np.column_stack([random.uniform(0, count, count), random.uniform(0, count, count)])
    upright = random.random((count, 1)) < 0.5
    return _boxes(corners, np.where(upright, [2, 2 * count], [2 * count, 2]))


def copies(random, count):
    return np.tile([100.0, 100, 150, 160], (count, 1))


def nested(random, count):
    """In growing order, about the centre of an image of 800 px."""
    half = np.linspace(10, 390, count)[:, None] * [1, 1]
    return _boxes(400 - half, 2 * half)


def small(random, count, extent=4000):
    return _boxes(random.uniform(0, extent - 20, (count, 2)), random.uniform(8, 20, (count, 2)))


def ordinary(random, count):
    """Fractions of the image."""
    sides = np.exp(random.uniform(np.log(0.03), np.log(0.6), (count, 2)))
    return _boxes(random.random((count, 2)) * (1 - sides), sides)


# With the IoU threshold that makes each hard.
FOR_NMS = [
    (patch, 0.5),
    (two_patches, 0.5),
    (patch_and_image, 0),
    (padded, 0.5),
    (diagonal, 0.5),
    (far_clusters, 0.5),
    (all_sizes, 0.5),
    (all_sizes, 0),
    (crossed_strips, 0.5),
    (nested, 0.99),
    (copies, 1),
]


def scored(layout, count, dtype="float32"):
    random = np.random.default_rng(count)
    boxes = layout(random, count).astype(dtype)
    return boxes, np.append(random.uniform(0.1, 1, count - 1), 0).astype("float32")
