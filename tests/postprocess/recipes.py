"""Each family's post-processing of one image, step by step in NumPy. No Family is consulted."""

from types import SimpleNamespace

import numpy as np

from fastprior import preset

STRIDES = (8, 16, 32)
ANCHORS = np.reshape(
    [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (3, 3, 2)
)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cells(size, strides=STRIDES, repeats=(1, 1, 1)):
    """Each prior's (column, row), and its stride."""
    rows = [
        (i, j, stride)
        for stride, count in zip(strides, repeats, strict=True)
        for j, i, _ in np.ndindex(-(-size[0] // stride), -(-size[1] // stride), count)
    ]
    return np.array(rows)[:, :2], np.array(rows)[:, 2:]


def corners(centres, sides):
    return np.c_[centres - sides / 2, centres + sides / 2]


def in_pixels(name, size):
    priors = preset(name, size)
    boxes = priors.boxes.astype(float) * (size[::-1] * 2 if priors.normalized else 1)
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]


def from_deltas(name, size, t, variances=(1, 1), cap=np.inf):
    centres, sides = in_pixels(name, size)
    scales = np.exp(np.minimum(t[:, 2:] * variances[1], cap))
    return corners(centres + t[:, :2] * variances[0] * sides, scales * sides)


def yolov8(size, rows):
    return corners(rows[:2].T, rows[2:4].T), rows[4:].T, None


def yolov8_raw(size, *maps):
    rows = np.concatenate([part.reshape(len(part), -1).T for part in maps])
    weights = np.exp(rows[:, :64] - rows[:, :64].max(axis=1, keepdims=True)).reshape(-1, 4, 16)
    reach, (cell, stride) = weights @ np.arange(16) / weights.sum(axis=2), cells(size)
    boxes = np.c_[cell + 0.5 - reach[:, :2], cell + 0.5 + reach[:, 2:]] * stride
    return boxes, sigmoid(rows[:, 64:]), None


def yolov5(size, rows):
    return corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5:], None


def yolov5_raw(size, *maps, anchors=ANCHORS, strides=STRIDES):
    parts = []
    for level, shapes, stride in zip(maps, anchors, strides, strict=True):
        for planes, anchor in zip(np.split(sigmoid(level), len(shapes)), shapes, strict=True):
            t, cell = planes.reshape(len(planes), -1).T, cells(size, [stride], [1])[0]
            centres, sides = (cell + 2 * t[:, :2] - 0.5) * stride, (2 * t[:, 2:4]) ** 2 * anchor
            parts.append(np.c_[centres, sides, t[:, 4:]])
    return yolov5(size, np.concatenate(parts))


def yolox(size, rows):
    cell, stride = cells(size)
    centres, sides = (cell + rows[:, :2]) * stride, np.exp(rows[:, 2:4]) * stride
    return yolov5(size, np.c_[centres, sides, rows[:, 4:]])


def scrfd(size, *nine):
    scores, t, points = (np.concatenate(nine[i : i + 3]) for i in (0, 3, 6))
    cell, stride = cells(size, repeats=(2, 2, 2))
    boxes = np.c_[cell - t[:, :2], cell + t[:, 2:]] * stride
    return boxes, scores, (np.tile(cell, 5) + points) * stride


def yunet(size, *twelve):
    scores, gates, t, points = (np.concatenate(twelve[i : i + 3]) for i in (0, 3, 6, 9))
    cell, stride = cells(size)
    boxes = corners(cell + t[:, :2], np.exp(t[:, 2:])) * stride
    return (
        boxes,
        np.sqrt(scores.clip(0, 1) * gates.clip(0, 1)),
        (np.tile(cell, 5) + points) * stride,
    )


def mediapipe(size, t, logits, strides=(8, 16), repeats=(2, 6)):
    cell, stride = cells(size, strides, repeats)
    centres = (cell + 0.5) * stride
    points = np.tile(centres, t.shape[1] // 2 - 2) + t[:, 4:]
    return corners(centres + t[:, :2], t[:, 2:4]), sigmoid(logits), points


def tf_ssd(size, t, scores):
    return from_deltas("tf-ssd", size, t[:, [1, 0, 3, 2]], (0.1, 0.2)), scores, None


def efficientdet(size, t, logits):
    return from_deltas("efficientdet", size, t[:, [1, 0, 3, 2]]), sigmoid(logits), None


def retinanet(size, t, logits):
    return from_deltas("retinanet", size, t, cap=np.log(1000 / 16)), sigmoid(logits), None


def fcos(size, t, logits, centreness):
    centres, sides = in_pixels("fcos", size)
    boxes = np.c_[centres - t[:, :2] * sides, centres + t[:, 2:] * sides]
    return boxes, np.sqrt(sigmoid(logits) * sigmoid(centreness)), None


def retinaface(size, t, scores, points):
    centres, sides = in_pixels("retinaface", size)
    boxes = from_deltas("retinaface", size, t, (0.1, 0.2), np.log(1000 / 16))
    return boxes, scores, np.tile(centres, 5) + 0.1 * points * np.tile(sides, 5)


def _row(decode, score, iou, most, resize, **more):
    usual = dict.fromkeys(["multi_label", "agnostic", "weighted", "background", "overlap"], False)
    usual |= {"top_k": None, "top_k_of": "image", "clip": None, "inclusive": False}
    rule = {"score_threshold": score, "iou_threshold": iou, "max_detections": most}
    return {"decode": decode, "resize": resize, **usual, **rule, **more}


_FACES = {"weighted": True, "inclusive": True}
_PAIRS = {"multi_label": True, "clip": "before"}
_LEVELS = {**_PAIRS, "top_k": 1000, "top_k_of": "level"}
RECIPES = {
    "yolov8": _row(yolov8, 0.25, 0.7, 300, "center", clip="after"),
    "yolov8-raw": _row(yolov8_raw, 0.25, 0.7, 300, "center", clip="after"),
    "yolov5": _row(yolov5, 0.25, 0.45, 300, "unrounded", clip="after"),
    "yolov5-raw": _row(yolov5_raw, 0.25, 0.45, 300, "unrounded", clip="after"),
    "yolox": _row(yolox, 0.3, 0.45, None, "corner", inclusive=True),
    "scrfd": _row(scrfd, 0.5, 0.4, None, "height", inclusive=True, overlap="plus-one"),
    "yunet": _row(yunet, 0.6, 0.3, None, "none", top_k=5000, overlap="whole"),
    "mediapipe-face": _row(mediapipe, 0.5, 0.3, None, "unrounded", **_FACES),
    "mediapipe-face-full": _row(
        lambda *given: mediapipe(*given, [4], [1]), 0.6, 0.3, None, "unrounded", **_FACES
    ),
    "mediapipe-palm": _row(mediapipe, 0.5, 0.3, None, "unrounded", **_FACES),
    "tf-ssd": _row(tf_ssd, 0.3, 0.6, 10, "stretch", agnostic=True, background=True, inclusive=True),
    "efficientdet": _row(efficientdet, 0, 0.5, 100, "corner", top_k=5000, inclusive=True, **_PAIRS),
    "retinanet": _row(retinanet, 0.05, 0.5, 300, "stretch", **_LEVELS),
    "fcos": _row(fcos, 0.2, 0.6, 100, "stretch", **_LEVELS),
    "retinaface": _row(
        retinaface, 0.01, 0.45, 200, "stretch", background=True, top_k=400, **_PAIRS
    ),
}


def placement(resize, size, photo):
    """The gain and the padding, each as x, y."""
    size, photo = np.array(size[::-1]), np.array(photo[::-1])
    gain = min(size / photo)
    return {
        "center": (np.round(photo * gain) / photo, (size - np.round(photo * gain)) // 2),
        "unrounded": ([gain, gain], (size - photo * gain) / 2),
        "corner": ([gain, gain], [0, 0]),
        "height": ([int(photo[1] * gain + 1e-9) / photo[1]] * 2, [0, 0]),
        "stretch": (size / photo, [0, 0]),
        "none": ([1, 1], [0, 0]),
    }[resize]


def ious(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    overlap = sides.clip(0).prod(axis=1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1)
    with np.errstate(invalid="ignore"):
        return overlap / (areas - overlap)


def candidates(rule, scores, level_offsets):
    """Rows of (prior, label), best first."""
    scores, threshold = scores.astype("float32"), np.float32(rule.score_threshold)
    passes = scores >= threshold if rule.inclusive else scores > threshold
    passes[:, : int(rule.background)] = False
    if not rule.multi_label:
        best = np.where(passes, scores, -1).argmax(axis=1)
        passes &= np.arange(scores.shape[1]) == best[:, None]
    pairs = np.argwhere(passes)[np.argsort(-scores[passes], kind="stable")]
    levels = np.searchsorted(level_offsets, pairs[:, 0], "right")
    groups = {"image": 0 * levels, "level": levels, "class": pairs[:, 1]}[rule.top_k_of]
    best = [np.flatnonzero(groups == group)[: rule.top_k] for group in np.unique(groups)]
    return pairs[np.sort(np.concatenate(best))] if best else pairs


def expected(name, size, outputs, photo=None, level_offsets=(0,), **settings):
    rule = SimpleNamespace(**{**RECIPES[name], **settings})
    boxes, scores, points = rule.decode(size, *(np.float64(part) for part in outputs))
    rows = boxes if points is None else np.c_[boxes, points]
    gain, padding = (
        np.tile(part, rows.shape[1] // 2) for part in placement(rule.resize, size, photo or size)
    )
    on_photo, edges = (rows - padding) / gain, (photo or size)[::-1] * 2
    if rule.clip == "before":
        on_photo[:, :4] = on_photo[:, :4].clip(0, edges)
    compared = on_photo[:, :4] + ([0, 0, 1, 1] if rule.overlap == "plus-one" else 0)
    if rule.overlap == "whole":
        starts = np.trunc(compared[:, :2])
        compared = np.c_[starts, starts + np.trunc(compared[:, 2:] - compared[:, :2] + 1e-9)]
    left, kept, results = candidates(rule, scores, level_offsets), [], []
    left = left[np.isfinite(rows[left[:, 0]]).all(axis=1)]
    while len(left) and len(kept) != rule.max_detections:
        (prior, label), members = left[0], np.arange(len(left)) == 0
        overlaps = ious(compared[prior], compared[left[:, 0]]) > rule.iou_threshold
        members |= overlaps & ((left[:, 1] == label) | rule.agnostic)
        weights = scores[tuple(left[members].T)]
        mean = rule.weighted and np.average(on_photo[left[members, 0]], axis=0, weights=weights)
        kept.append((prior, label))
        results.append(mean if rule.weighted else on_photo[prior])
        left = left[~members]
    (prior, labels), results = np.reshape(kept, (-1, 2)).astype(int).T, np.array(results)
    results = results.reshape(-1, rows.shape[1])
    if rule.clip == "after" and photo:
        results = results.clip(0, edges)
    parts = {"boxes": results[:, :4], "points": results[:, 4:], "scores": scores[prior, labels]}
    return SimpleNamespace(prior=prior, labels=labels, **parts)
