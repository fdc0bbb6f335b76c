"""The losses from their formulas, with one-hot targets and in float64.

Gradients come from a complex step: f(x + ih).imag / h is f'(x) to the last digit. So `.real`
detaches a value, and comparisons look at real parts.
"""

import numpy as np

import fastprior
from fixtures import scenes

from ..assign import matrix_oracles

STEP = 1e-30


def most(a, b):
    return np.where(a.real == np.real(b), (a + b) / 2, np.where(a.real > np.real(b), a, b))


def least(a, b):
    return -most(-a, -b)


def magnitude(x):
    return x * np.sign(x.real)


def by_column(function, x):
    """The gradient of a function that gives a number for each row of x."""
    steps = 1j * STEP * np.eye(x.shape[-1])
    return np.stack([function(x + step).imag / STEP for step in steps], axis=-1)


def log_softmax(x):
    x = x - x.real.max(axis=-1, keepdims=True)
    return x - np.log(np.exp(x).sum(axis=-1, keepdims=True))


def sigmoid_losses(x, labels, quality, kind="bce", alpha=None, gamma=2, detach=False):
    """Each logit's loss and derivative. -2 is ignored."""
    hot = labels[..., None] == np.arange(x.shape[-1])
    target, x = hot * np.float64(quality)[..., None], np.float64(x) + 1j * STEP
    present, absent = 1 / (1 + np.exp(-x)), 1 / (1 + np.exp(x))
    loss, weight = -target * np.log(present) - (1 - target) * np.log(absent), np.float64(1)
    if kind == "focal":
        alpha = 0.25 if alpha is None else alpha
        miss = present * (1 - target) + absent * target
        weight = (alpha * target + (1 - alpha) * (1 - target)) * miss**gamma
    if kind == "varifocal":
        weight = np.where(hot, target, (0.75 if alpha is None else alpha) * present**gamma)
    loss = loss * (weight.real if detach else weight) * (labels != -2)[..., None]
    return loss.real, loss.imag / STEP


def overlap_losses(a, b, metric, epsilon=1e-7, pad=0):
    sides = [box[..., 2:] - box[..., :2] + [0, pad] for box in (a, b)]
    common = least(a[..., 2:], b[..., 2:]) - most(a[..., :2], b[..., :2])
    overlap = common.prod(axis=-1) * (common.real > 0).all(axis=-1)
    union = sides[0].prod(axis=-1) + sides[1].prod(axis=-1) - overlap
    hull = most(a[..., 2:], b[..., 2:]) - least(a[..., :2], b[..., :2])
    iou = overlap / (union + epsilon)
    if metric == "iou":
        return 1 - iou
    if metric == "giou":
        return 1 - iou + (hull.prod(axis=-1) - union) / (hull.prod(axis=-1) + epsilon)
    apart = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    loss = 1 - iou + (apart**2).sum(axis=-1) / ((hull**2).sum(axis=-1) + epsilon)
    if metric == "diou":
        return loss
    angles = [np.arctan(each[..., 0] / each[..., 1]) for each in sides]
    shape = 4 / np.pi**2 * (angles[0] - angles[1]) ** 2
    return loss + (shape / (1 - iou + shape + epsilon)).real * shape


def yolo(distances, logits, boxes, labels, size, strides, upstream, weights=1, **settings):
    """The three terms, both gradients, and the number of positives."""
    distances, logits = (np.float64(x).transpose(0, 2, 1) for x in (distances, logits))
    priors, bins = fastprior.point_grid(size, strides), distances.shape[-1] // 4
    points, steps = scenes.points_and_strides(priors)
    centres, outward = np.tile(points / steps[:, None], 2), np.array([-1, -1, 1, 1])

    def sides_of(x):
        if bins == 1:
            return x
        return np.exp(log_softmax(x.reshape(*x.shape[:-1], 4, bins))) @ np.arange(bins)

    predicted = np.float32((centres + outward * sides_of(distances)) * steps[:, None])
    inputs = {"scores": np.float32(1 / (1 + np.exp(-logits))), "predicted": predicted}
    case = scenes.Case("task-aligned", priors, settings, boxes, labels, inputs)
    matched, quality = matrix_oracles.expected(case)
    image, point = np.nonzero(matched >= 0)
    rows = list(zip(image, matched[image, point], strict=True))
    target = np.reshape([boxes[i][row] for i, row in rows], (-1, 4)) / steps[point, None]
    classes = np.full(matched.shape, -1)
    classes[image, point] = [labels[i][row] for i, row in rows]
    wanted, share = (target - centres[point]) * outward, quality[image, point]

    def box_term(x):
        box = centres[point] + outward * sides_of(x)
        return overlap_losses(box, target, "ciou", pad=1e-7) * share

    def distance_term(x):
        if bins == 1:
            each = magnitude(x - wanted) * steps[point, None] / np.tile(size[::-1], 2)
            return each.mean(axis=1) * share
        below, part = np.divmod(wanted.clip(0, bins - 1.01), 1)
        logs = log_softmax(x.reshape(-1, 4, bins))
        low, high = (np.take_along_axis(logs, np.int64(below)[..., None] + n, 2) for n in (0, 1))
        return -(low[..., 0] * (1 - part) + high[..., 0] * part).mean(axis=1) * share

    own, scale = distances[image, point], 1 / max(share.sum(), 1)
    values, slopes = (part * weights for part in sigmoid_losses(logits, classes, quality))
    terms = np.array([box_term(own).sum(), values.sum(), distance_term(own).sum()]).real * scale
    gradient = np.zeros_like(distances)
    gradient[image, point] = by_column(
        lambda x: upstream[0] * box_term(x) + upstream[2] * distance_term(x), own
    )
    gradients = (x.transpose(0, 2, 1) * scale for x in (gradient, slopes * upstream[1]))
    return terms, *gradients, len(point)


def corners(box):
    return np.concatenate([box[..., :2] - box[..., 2:] / 2, box[..., :2] + box[..., 2:] / 2], -1)


def one_layer(logits, predicted, boxes, labels, kind, upstream, matched=None, divisor=None):
    """DETR's three terms, and both gradients."""
    if matched is None:
        name = "softmax" if kind == "softmax" else "focal"
        inputs = {"scores": logits, "predicted": predicted}
        case = scenes.Case(name, None, scenes.STOCK[name][3], boxes, labels, inputs)
        matched = matrix_oracles.expected(case)[0]
        divisor = divisor or sum(map(len, boxes))
    logits, predicted, has_box = np.float64(logits), np.float64(predicted), matched >= 0
    classes, target = np.full(matched.shape, -1), np.ones(predicted.shape)
    for image, query in np.argwhere(has_box):
        row = matched[image, query]
        classes[image, query], target[image, query] = labels[image][row], boxes[image][row]
    divisor = divisor or max(has_box.sum(), 1)

    def box_terms(x):
        giou = overlap_losses(corners(x), corners(target), "giou", 0)
        return np.array([magnitude(x - target).sum(axis=-1), giou]) * has_box / divisor

    if kind == "softmax":
        weights = np.where(has_box, 1, 0.1)

        def entropy(x):
            chosen = np.take_along_axis(log_softmax(x), classes[..., None], 2)[..., 0]
            return -chosen * weights / weights.sum()

        values, slopes = entropy(logits), by_column(entropy, logits)
    else:
        ious = 1 - overlap_losses(corners(predicted), corners(target), "iou", 0)
        quality = ious if kind == "varifocal" else np.ones(ious.shape)
        both = sigmoid_losses(logits, classes, quality, kind, detach=kind == "varifocal")
        values, slopes = (part / divisor for part in both)
    of_boxes = by_column(lambda x: np.tensordot(upstream[1:], box_terms(x), 1), predicted)
    return [values.sum(), *box_terms(predicted).sum(axis=(1, 2))], slopes * upstream[0], of_boxes
