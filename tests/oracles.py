"""The definitions in plain NumPy, with whole matrices. Nothing here comes from the package."""

import numpy as np


def iou(a, b, pixel_offset=False):
    a, b, one = a[:, None, :], b[None, :, :], a.dtype.type(pixel_offset)
    with np.errstate(all="ignore"):
        sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]) + one
        inter = np.maximum(sides, 0).prod(axis=-1)
        area_a, area_b = ((x[..., 2:] - x[..., :2] + one).prod(axis=-1) for x in (a, b))
        return inter / (area_a + area_b - inter)


def match(priors, boxes, rule="ssd", positive=0.5, negative=None):
    if negative is None:
        negative = min(0.4, positive) if rule == "retinanet" else positive
    if not len(boxes):
        return np.full(len(priors), -1, np.int32)
    real, matrix = priors.dtype.type, np.nan_to_num(iou(boxes, priors))
    if rule == "caffe":
        matrix[matrix < real(1e-6)] = 0

    def argmax(values):
        return (
            len(values) - 1 - values[::-1].argmax(axis=0)
            if rule == "dali"
            else values.argmax(axis=0)
        )

    own, best = argmax(matrix), matrix.max(axis=0)
    passes = best > real(positive) if rule == "dali" else best >= real(positive)
    ignored = (best >= real(negative)) & (negative < positive)
    matched = np.where(passes, own, np.where(ignored, -2, -1)).astype(np.int32)
    if rule == "caffe":
        while matrix.max() > 0:
            prior, box = np.unravel_index(matrix.T.argmax(), matrix.T.shape)
            matched[prior] = box
            matrix[box], matrix[:, prior] = 0, 0
        return matched
    for box, row in enumerate(matrix):
        if row.max() > 0 and rule == "retinanet":
            matched[row == row.max()] = own[row == row.max()]
        elif row.max() > 0:
            matched[argmax(row)] = box
    return matched


def deltas(priors, boxes, matched, variances):
    result = np.zeros((len(priors), 4))
    priors, boxes = priors[matched >= 0].astype(float), boxes[matched[matched >= 0]].astype(float)
    prior_sides, sides = priors[:, 2:] - priors[:, :2], boxes[:, 2:] - boxes[:, :2]
    shift = (boxes[:, :2] + boxes[:, 2:]) / 2 - (priors[:, :2] + priors[:, 2:]) / 2
    result[matched >= 0] = np.hstack([shift / prior_sides, np.log(sides / prior_sides)]) / variances
    return result


def prior_boxes(min_sizes, max_sizes, ratios, image_size, feature_size, step, offset, clip):
    """Caffe's layer as OpenCV runs it, for distinct ratios with flip."""
    f = np.float32
    image_h, image_w = map(f, image_size)
    step_h, step_w = map(f, step or (image_h / f(feature_size[0]), image_w / f(feature_size[1])))
    boxes = []
    for row, column in np.ndindex(*feature_size):
        x, y = (f(column) + f(offset)) * step_w, (f(row) + f(offset)) * step_h
        for i, size in enumerate(map(f, min_sizes)):
            shapes = [(size, size)] + [
                (np.sqrt(size * f(big)),) * 2 for big in max_sizes[i : i + 1]
            ]
            for root in (np.sqrt(r) for ratio in ratios for r in (f(ratio), 1 / f(ratio))):
                shapes.append((size * root, size / root))
            for w, h in shapes:
                left, right = (x - w / 2) / image_w, (x + w / 2) / image_w
                boxes.append([left, (y - h / 2) / image_h, right, (y + h / 2) / image_h])
    return np.clip(boxes, f(0), f(1)) if clip else np.array(boxes)


def nms(boxes, scores, threshold, classes):
    alive, kept = ~np.isnan(scores) & ~np.isnan(boxes).any(axis=1), []
    for row in np.argsort(-scores, kind="stable"):
        if alive[row]:
            kept.append(int(row))
            beaten = iou(boxes[row : row + 1], boxes)[0].astype(float) > threshold
            alive &= ~(beaten if classes is None else beaten & (classes == classes[row]))
    return kept


def detect(boxes, scores, background, score_threshold, iou_threshold, top_k, max_detections):
    """The labels and the priors of one image's detections, from its decoded boxes."""
    found = []
    for label, column in enumerate(scores.T):
        if label != background:
            passing = np.flatnonzero(column > column.dtype.type(score_threshold))
            best = passing[np.argsort(-column[passing], kind="stable")][:top_k]
            kept = best[nms(boxes[best], column[best], iou_threshold, None)]
            found += [(-column[prior], label, int(prior)) for prior in kept]
    found = sorted(found)[:max_detections]
    return [label for _, label, _ in found], [prior for _, _, prior in found]
