"""Plain versions of what moves and joins boxes, one box at a time."""

import itertools

import numpy as np


def transformed(images, matrices, size, source, windows, keep="overlap", min_visible=0, min_side=0):
    """The boxes, counts, rows and visible shares, in float64."""
    firsts, kept, counts = np.cumsum([0, *map(len, images)]), [], []
    for matrix, image, window in zip(matrices, source, windows, strict=True):
        low, high = np.maximum(window[:2], 0), np.minimum(window[2:], size[::-1])
        before = len(kept)
        for row, (x1, y1, x2, y2) in enumerate(np.asarray(images[image], float)):
            corners = np.array([[x1, y1, 1], [x2, y1, 1], [x1, y2, 1], [x2, y2, 1]]) @ matrix.T
            start, stop, centre = corners.min(0), corners.max(0), corners.mean(0)
            box = np.r_[np.maximum(start, low), np.minimum(stop, high)]
            sides = box[2:] - box[:2]
            if x1 == x2 or y1 == y2 or sides.min() <= 0:
                continue
            visible = sides.prod() / (stop - start).prod()
            is_placed = keep == "overlap" or ((low <= centre) & (centre < high)).all()
            if is_placed and visible >= min_visible and sides.min() >= min_side:
                kept.append([*box, firsts[image] + row, visible])
        counts.append(len(kept) - before)
    kept = np.reshape(kept, (-1, 6))
    return kept[:, :4], counts, kept[:, 4], kept[:, 5]


def _common(a, b):
    return np.r_[np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])]


def _area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def joined(windows, boxes, scores, counts, classes, threshold):
    tiles = np.repeat(np.arange(len(windows)), counts)
    boxes, links = boxes + windows[tiles][:, [0, 1, 0, 1]], []
    for i, j in itertools.combinations(range(len(boxes)), 2):
        first, second = windows[tiles[i]], windows[tiles[j]]
        a, b = (_common(boxes[row], _common(first, second)) for row in (i, j))
        if tiles[i] != tiles[j] and classes[i] == classes[j] and (both := _area(_common(a, b))):
            iou = both / (_area(a) + _area(b) - both)
            links += [((first[:2] != second[:2]).all(), -iou, i, j)] * int(iou > threshold)
    groups = [{row} for row in range(len(boxes))]
    for *_, i, j in sorted(links):
        if not {tiles[row] for row in groups[i]} & {tiles[row] for row in groups[j]}:
            merged = groups[i] | groups[j]
            groups = [merged if row in merged else own for row, own in enumerate(groups)]
    found, photo = [], np.r_[0, 0, windows[-1, 2:]]
    for rows in map(sorted, {frozenset(own) for own in groups}):
        hull = np.r_[boxes[rows, :2].min(0), boxes[rows, 2:].max(0)]
        frames = windows[tiles[rows]]
        is_cut = ((hull - frames) * [-1, -1, 1, 1] >= 0) & (frames != photo)
        whole = [row for row, cuts in zip(rows, is_cut, strict=True) if not cuts.any()]
        best = min(whole or rows, key=lambda row: (-scores[row], row))
        found.append((-scores[best], best, boxes[best] if whole else hull, rows))
    group = np.empty(len(boxes), int)
    for nth, (*_, rows) in enumerate(found := sorted(found, key=lambda own: own[:2])):
        group[rows] = nth
    return np.reshape([own[2] for own in found], (-1, 4)), [own[1] for own in found], group
