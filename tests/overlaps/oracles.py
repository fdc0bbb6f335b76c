"""Overlaps from their definitions, one pair at a time, in float64. Angles are clockwise radians."""

import math

import numpy as np

UPRIGHT = ["iou", "iof", "ios", "giou", "diou", "ciou"]
ROTATED = ["iou", "iof", "ios", "probiou"]
RADIANS = {
    "radians-cw": 1,
    "degrees-cw": math.pi / 180,
    "degrees-ccw": -math.pi / 180,
    "radians-ccw": -1,
}


def turn(angle):
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def corners(box):
    return box[:2] + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * box[2:4] / 2 @ turn(box[4]).T


def cross(a, b):
    return a[0] * b[1] - a[1] * b[0]


def edges(points):
    return zip(points, [*points[1:], *points[:1]], strict=True)


def clipped_area(a, b):
    """Sutherland and Hodgman's clipping."""
    origin = np.array([*a[:2], 0, 0, 0])
    points = list(corners(a - origin))
    for start, stop in edges(corners(b - origin)):
        inside = []
        for p, q in edges(points):
            first, second = cross(stop - start, p - start), cross(stop - start, q - start)
            if first >= 0:
                inside.append(p)
            if (first >= 0) != (second >= 0):
                inside.append(p + (q - p) * first / (first - second))
        points = inside
    return sum(cross(p, q) for p, q in edges(points)) / 2


def share(metric, common, first, second):
    return common / {"iof": first, "ios": min(first, second)}.get(metric, first + second - common)


def probiou(a, b, padding=0):
    first, second = (turn(box[4]) @ np.diag(box[2:4] ** 2 / 12) @ turn(box[4]).T for box in (a, b))
    both, apart = first + second, a[:2] - b[:2]
    size, geometric = np.linalg.det(both), 4 * a[2:4].prod() * b[2:4].prod() / 144
    distance = apart @ np.linalg.solve(both, apart) / 4 * size / (size + padding)
    distance += math.log(size / (geometric + padding) + 1e-7) / 2
    return max(1 - math.sqrt(1 - math.exp(-max(distance, 1e-7)) + 1e-7), 0)


def rotated(metric, a, b):
    if metric == "probiou":
        return probiou(a, b)
    return share(metric, clipped_area(a, b), a[2] * a[3], b[2] * b[3])


def upright(metric, a, b):
    sides = a[2:] - a[:2], b[2:] - b[:2]
    areas = [side.prod() for side in sides]
    common = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    hull, iou = np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2]), share(metric, common, *areas)
    if metric == "giou":
        return iou - 1 + (sum(areas) - common) / hull.prod()
    apart = (a[:2] + a[2:] - b[:2] - b[2:]) / 2
    diou = iou - apart @ apart / (hull @ hull + 1e-7)
    aspect = 4 / math.pi**2 * (math.atan2(*sides[0]) - math.atan2(*sides[1])) ** 2
    return {"diou": diou, "ciou": diou - aspect**2 / (1 - iou + aspect + 1e-7)}.get(metric, iou)


def matrix(metric, first, second, angle=None):
    scale = [1, 1, 1, 1, RADIANS[angle]] if angle else 1
    pair, first, second = rotated if angle else upright, np.float64(first), np.float64(second)
    return np.array([[pair(metric, a, b) for b in second * scale] for a in first * scale])


def greedy(table, scores, threshold, classes=None):
    """The kept rows, and each row's place among them or its suppressor's."""
    kept, group = [], np.full(len(scores), -1)
    for row in np.argsort(-scores, kind="stable"):
        if group[row] < 0:
            takes = (table[row] > threshold) & (group < 0)
            group[takes & (True if classes is None else classes == classes[row])] = len(kept)
            group[row] = len(kept)
            kept.append(row)
    return np.array(kept), group


def scattered(count, seed, dtype, angle=None, spread=60):
    random = np.random.default_rng(seed)
    centres, sides = (
        random.uniform(0, spread, (count, 2)),
        np.exp(random.uniform(0, 3.7, (count, 2))),
    )
    if angle is None:
        return np.hstack([centres - sides / 2, centres + sides / 2]).astype(dtype)
    angles = random.uniform(-7, 7, (count, 1)) / RADIANS[angle]
    return np.hstack([centres, sides, angles]).astype(dtype)


KINDS = [(metric, None) for metric in UPRIGHT] + list(zip(ROTATED, RADIANS, strict=True))
