"""Each rule as the originals state it: whole boxes x priors matrices, in float32.

Each function takes one image, and returns its `matched` and `quality`.
"""

import itertools

import numpy as np

from fixtures import scenes

F = np.float32


def areas(boxes):
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def overlaps(a, b):
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    return sides.clip(0).prod(axis=2)


def ious(a, b):
    return overlaps(a, b) / np.maximum(areas(a)[:, None] + areas(b) - overlaps(a, b), F(1e-6))


def centres(boxes):
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides(boxes, points):
    """(N, P, 4): from each point to each side of each box."""
    return np.concatenate([points - boxes[:, None, :2], boxes[:, None, 2:] - points], axis=2)


def distances(boxes, points):
    return np.sqrt(((points - centres(boxes)[:, None]) ** 2).sum(axis=2))


def lowest(values, counts):
    """A mask of each row's lowest values; of equals, the first."""
    ranks = np.argsort(np.argsort(values, axis=1, kind="stable"), axis=1)
    return ranks < np.reshape(counts, (-1, 1))


def in_regions(priors, regions, threshold):
    if regions is None or not len(regions):
        return np.zeros(len(priors), bool)
    shares = overlaps(priors, regions) / np.maximum(areas(priors), F(1e-6))[:, None]
    return shares.max(axis=1) > F(threshold)


def of_owners(mask, quality):
    return np.where(mask.any(axis=0), mask.argmax(axis=0), -1), (quality * mask).sum(axis=0)


def max_iou(
    boxes,
    labels,
    priors,
    regions=None,
    positive=0.5,
    negative=0.4,
    min_positive=0,
    rescue="all",
    ignore_iof=None,
):
    priors = np.asarray(priors, F)
    table = np.where(in_regions(priors, regions, ignore_iof), F(-1), ious(boxes, priors))
    best, own = table.max(axis=0), table.argmax(axis=0)
    matched = np.select([best >= F(positive), (best >= 0) & (best < F(negative))], [own, -1], -2)
    for row, line in enumerate(table):
        if rescue and line.max() > 0 and line.max() >= F(min_positive):
            tied = np.flatnonzero(line == line.max())[: 1 if rescue == "first" else None]
            matched[tied] = own[tied] if rescue == "own" else row
    return matched, best.clip(0)


def atss(boxes, labels, priors, regions=None, top_k=9, ignore_iof=None):
    points, table = centres(priors.boxes), ious(boxes, priors.boxes)
    ignored = in_regions(priors.boxes, regions, ignore_iof)
    away = np.where(ignored, F(1e8), distances(boxes, points))
    levels = np.split(away, priors.level_offsets[1:-1], axis=1)
    candidate = np.hstack([lowest(level, top_k) for level in levels])
    theirs = table[candidate].reshape(len(boxes), -1).astype(float)
    threshold = F(theirs.mean(axis=1)) + F(theirs.std(axis=1, ddof=1))
    good = candidate & (table >= threshold[:, None]) & (sides(boxes, points).min(axis=2) > F(0.01))
    table = np.where(good, table, -1)
    unmatched = np.where(ignored, -2, -1)
    return np.where(good.any(axis=0), table.argmax(axis=0), unmatched), table.max(axis=0).clip(0)


def fcos(boxes, labels, priors, radius=1.5):
    points, size = centres(priors.boxes), priors.boxes[:, 2] - priors.boxes[:, 0]
    lower, upper, reach = 4 * size, 8 * size, sides(boxes, points)
    lower[: priors.level_offsets[1]], upper[priors.level_offsets[-2] :] = 0, np.inf
    good = np.abs(points - centres(boxes)[:, None]).max(axis=2) < F(radius) * size
    good &= (reach.min(axis=2) > 0) & (lower < reach.max(axis=2)) & (reach.max(axis=2) < upper)
    rank = good * (F(1e8) - areas(boxes))[:, None]
    mask = lowest(-rank.T, 1).T & (rank >= F(1e-5))
    pairs = reach.reshape(*rank.shape, 2, 2)
    return of_owners(mask, np.sqrt((pairs.min(axis=2) / pairs.max(axis=2)).clip(0).prod(axis=2)))


def complete_ious(boxes, predicted):
    e, a = F(1e-7), boxes[:, None]
    (w1, h1), (w2, h2) = (
        (b[..., 2] - b[..., 0], b[..., 3] - b[..., 1] + e) for b in (a, predicted)
    )
    iou = overlaps(boxes, predicted) / (w1 * h1 + w2 * h2 - overlaps(boxes, predicted) + e)
    hull = np.maximum(a[..., 2:], predicted[:, 2:]) - np.minimum(a[..., :2], predicted[:, :2])
    rho = ((predicted[:, :2] + predicted[:, 2:] - a[..., :2] - a[..., 2:]) ** 2).sum(axis=2) / 4
    v = F(4 / np.pi**2) * (np.arctan(w2 / h2) - np.arctan(w1 / h1)) ** 2
    return iou - (rho / ((hull**2).sum(axis=2) + e) + v * (v / (1 - iou + v + e)))


def task_aligned(
    boxes, labels, priors, scores, predicted, top_k=10, final_k=None, alpha=0.5, beta=6.0
):
    least = priors.levels[:2][-1].step[0]
    halves = np.maximum(boxes[:, 2:] - boxes[:, :2], least) / 2
    enlarged = np.hstack([centres(boxes) - halves, centres(boxes) + halves])
    candidate = sides(enlarged, centres(priors.boxes)).min(axis=2) > F(1e-9)
    u = complete_ious(boxes, predicted).clip(0) * candidate
    return task_aligned_on(u, candidate, labels, scores, top_k, final_k, alpha, beta)


def task_aligned_on(u, candidate, labels, scores, top_k=10, final_k=None, alpha=0.5, beta=6.0):
    m = scores[:, labels].T ** F(alpha) * u ** F(beta)
    mask = lowest(-m, top_k) & candidate
    claims = np.where(u.max(axis=0, initial=0) > 0, u, mask)  # Without overlap, the first taker.
    mask = np.where(mask.sum(axis=0) > 1, lowest(-claims.T, 1).T, mask)
    if final_k not in (None, top_k):
        mask &= lowest(-m * mask, final_k)
    scale = (u * mask).max(axis=1) / ((m * mask).max(axis=1) + F(1e-9))
    return of_owners(mask, m * scale[:, None])


def dynamic_k(costs, table, pool, top_k):
    costs, table = costs[:, pool], table[:, pool]
    k = np.sort(table)[:, ::-1][:, :top_k].sum(axis=1).astype(int).clip(1)
    chosen, mask = lowest(costs, k), np.zeros((len(costs), len(pool)), bool)
    mask[:, pool] = np.where(chosen.sum(axis=0) > 1, lowest(costs.T, 1).T, chosen)
    return mask


def simota(
    boxes, labels, priors, scores, predicted, radius=2.5, top_k=10, iou_weight=3, class_weight=1
):
    points, strides = scenes.points_and_strides(priors)
    inside, reach = sides(boxes, points).min(axis=2) > 0, F(radius) * strides[:, None]
    middle = centres(boxes)[:, None]
    near = ((points > middle - reach) & (points < middle + reach)).all(axis=2)
    own = np.eye(scores.shape[1], dtype=bool)[labels][:, None]
    entropy = F(-np.log(np.where(own, scores, 1 - scores.astype(float))).clip(-100).sum(axis=2))
    table = ious(boxes, predicted)
    costs = entropy * F(class_weight) - np.log(table + F(1e-7)) * F(iou_weight)
    costs += F(1e5) * ~(inside & near)
    return of_owners(dynamic_k(costs, table, (inside | near).any(axis=0), top_k), table)


def soft_label(boxes, labels, priors, scores, predicted, radius=3.0, top_k=13, iou_weight=3):
    (points, strides), table = scenes.points_and_strides(priors), ious(boxes, predicted)
    wanted, logits = (
        np.eye(scores.shape[1])[labels][:, None] * table[..., None],
        scores.astype(float),
    )
    losses = (np.logaddexp(0, logits) - logits * wanted) * (wanted - 1 / (1 + np.exp(-logits))) ** 2
    costs = F(losses.sum(axis=2)) - np.log(table + F(1e-7)) * F(iou_weight)
    costs += F(10) ** (distances(boxes, points) / strides - F(radius))
    pool = (sides(boxes, points).min(axis=2) > 0).any(axis=0)
    return of_owners(dynamic_k(costs, table, pool, top_k), table)


def hungarian_costs(
    boxes,
    labels,
    scores,
    predicted,
    class_cost="focal",
    class_weight=2,
    l1_weight=5,
    giou_weight=2,
    focal_alpha=0.25,
    focal_gamma=2,
):
    """(N, Q) costs and IoUs, in float64."""
    logits, boxes, predicted = (array.astype(float) for array in (scores, boxes, predicted))
    by_class = -np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    if class_cost == "focal":
        q = 1 / (1 + np.exp(-logits))
        by_class = (1 - focal_alpha) * q**focal_gamma * np.log(1 - q + 1e-8)
        by_class -= focal_alpha * (1 - q) ** focal_gamma * np.log(q + 1e-8)
    a, b = (
        np.hstack([c[:, :2] - c[:, 2:] / 2, c[:, :2] + c[:, 2:] / 2]) for c in (boxes, predicted)
    )
    union = areas(a)[:, None] + areas(b) - overlaps(a, b)
    hull = (np.maximum(a[:, None, 2:], b[:, 2:]) - np.minimum(a[:, None, :2], b[:, :2])).prod(
        axis=2
    )
    iou, l1 = overlaps(a, b) / union, np.abs(boxes[:, None] - predicted).sum(axis=2)
    giou = iou - (hull - union) / hull
    return class_weight * by_class[:, labels].T + l1_weight * l1 - giou_weight * giou, iou


def hungarian(boxes, labels, priors, **more):
    """It tries every matching, so the problem must be small and its optimum unique."""
    costs, table = hungarian_costs(boxes, labels, **more)
    short = costs if len(costs) <= costs.shape[1] else costs.T
    rows, mask = np.arange(len(short)), np.zeros(short.shape, bool)
    choices = np.array(list(itertools.permutations(range(short.shape[1]), len(short))))
    mask[rows, choices[short[rows, choices].sum(axis=1).argmin()]] = True
    return of_owners(mask if short is costs else mask.T, table)


RULES = {
    "task-aligned": task_aligned,
    "end-to-end": task_aligned,
    "focal": hungarian,
    "softmax": hungarian,
    "atss": atss,
    "simota": simota,
    "soft-label": soft_label,
    "fcos": fcos,
    "max-iou": max_iou,
}


def expected(case):
    """`matched` and `quality` of a whole Case."""
    results = []
    for image, (boxes, labels) in enumerate(zip(case.boxes, case.labels, strict=True)):
        own = {"priors": case.priors} | {name: value[image] for name, value in case.inputs.items()}
        count = len(own["scores" if "scores" in own else "priors"])
        if not len(boxes):
            results.append((np.full(count, -1), np.zeros(count)))
            continue
        with np.errstate(all="ignore"):
            results.append(RULES[case.name](boxes, labels, **own, **case.settings))
    return tuple(map(np.stack, zip(*results, strict=True)))
