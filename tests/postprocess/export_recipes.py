"""Finished rows, DETRs, masks and rotated boxes of one image, step by step in NumPy."""

import numpy as np

from .recipes import corners, placement, sigmoid


def on_photo(points, size, photo, clip=True):
    """Pairs of x and y in the last axis."""
    gain, padding = (np.tile(p, points.shape[-1] // 2) for p in placement("center", size, photo))
    moved = (points - padding) / gain
    return moved.clip(0, photo[::-1] * (points.shape[-1] // 2)) if clip else moved


def best_first(scores, threshold):
    order = np.argsort(-scores, kind="stable")
    return order[scores[order] > np.float32(threshold)]


def detr(logits, boxes, photo, threshold, pairs=None):
    """Query, label, score and box. It takes a softmax, or the best so many pairs' sigmoids."""
    logits = logits.astype(float)
    if pairs:
        scores = sigmoid(logits)
        query, label = np.divmod(best_first(scores.ravel(), threshold)[:pairs], scores.shape[1])
    else:
        scores = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[:, :-1]
        query = best_first(scores.max(axis=1), threshold)
        label = scores.argmax(axis=1)[query]
    found = corners(boxes[query, :2], boxes[query, 2:]) * (photo[::-1] * 2)
    return query, label, scores[query, label], found


def resized(image, size):
    for axis, side in enumerate(size):
        count = image.shape[axis]
        positions = (np.arange(side) + 0.5) * count / side - 0.5
        weights = np.array([np.interp(positions, range(count), one) for one in np.eye(count)])
        image = image @ weights if axis else weights.T @ image
    return image


def mask_logits(coefficients, prototypes, box, size, photo):
    """On the photo, and -1 outside the box."""
    gain, padding = placement("center", size, photo)
    edges = np.r_[padding[::-1], np.round(gain[::-1] * photo)]
    zoom = next(k for k in (1, 2, 4) if not (edges * k % 4).any())
    top, left, height, width = (edges * zoom // 4).astype(int)
    logits = np.tensordot(coefficients.astype(float), prototypes, 1)
    logits = resized(logits, np.multiply(logits.shape, zoom))
    logits = resized(logits[top : top + height, left : left + width], photo)
    y, x = np.indices(photo)
    return np.where((box[0] <= x) & (x < box[2]) & (box[1] <= y) & (y < box[3]), logits, -1)


def probiou(boxes):
    """Of all pairs, from the Gaussians' covariance matrices."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    own = axes * boxes[:, None, 2:4] ** 2 / 12 @ axes.transpose(0, 2, 1)
    mean, apart = (own + own[:, None]) / 2, (boxes[:, :2] - boxes[:, None, :2])[..., None]
    distance = (apart * np.linalg.solve(mean, apart)).sum(axis=(2, 3)) / 8
    sizes = np.sqrt(np.linalg.det(own))
    distance += np.log(np.linalg.det(mean) / (sizes * sizes[:, None])) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(0)))


def fast_nms(boxes, labels, threshold):
    """Which of boxes that are sorted best first stay."""
    rivals = (probiou(boxes.astype(float)) > threshold) & (labels == labels[:, None])
    return ~np.triu(rivals, 1).any(axis=0)


def hulls(boxes):
    cos, sin = abs(np.cos(boxes[:, 4:])), abs(np.sin(boxes[:, 4:]))
    return corners(boxes[:, :2], boxes[:, 2:4] * cos + boxes[:, [3, 2]] * sin)
