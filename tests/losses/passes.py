"""A loss's forward and backward pass on a test's back end, into guarded buffers."""

import numpy as np

from fastprior._inputs.batch import RaggedBatch
from fastprior._losses import classes, pairs, sets, yolo
from fastprior._losses.call import Saved
from fastprior.assign.base import rule_of
from fixtures.scenes import STOCK


def assert_close(ours, theirs, tolerance=1e-5):
    """Within a share of the norm."""
    assert ours.shape == np.shape(theirs)
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def _put(backend, *arrays):
    return [None if array is None else backend.put(array) for array in arrays]


def _saved(backend, terms, rows):
    layouts = (terms, "f4"), (rows, "i8"), (rows, "f4"), ((*rows, 4), "f4")
    return Saved(*(backend.buffer(*layout) for layout in layouts))


def batch_of(backend, boxes, labels, form="list"):
    counts = np.array([len(own) for own in boxes])
    if form == "list":
        return RaggedBatch(_put(backend, *boxes), _put(backend, *labels), None)
    if form == "joined":
        return RaggedBatch(*_put(backend, np.concatenate(boxes), np.concatenate(labels), counts))
    mask = np.arange(counts.max() + 1) < counts[:, None]
    padded, names = np.full((*mask.shape, 4), np.nan, "f4"), np.full(mask.shape, -1)
    padded[mask], names[mask] = np.concatenate(boxes), np.concatenate(labels)
    return RaggedBatch(*_put(backend, padded, names, mask if form == "masked" else counts))


def class_loss(
    backend,
    logits,
    labels,
    quality=None,
    weights=None,
    *,
    rule=("bce", None, 2, False),
    view=lambda x: x,
    reserved=(-1, -2),
    upstream=1,
    explains=False,
):
    """The loss sees `view(logits)`. With an upstream gradient for each image, it sums by image."""
    given = classes.ClassInputs(
        backend.strided(logits, view), *_put(backend, labels, quality, weights)
    )
    upstream, rule = np.float32(upstream).reshape(-1), classes.class_rule(*rule)
    out = backend.buffer(upstream.shape, "f4")
    classes.class_forward(given, rule, reserved, out, explains)
    gradient = backend.buffer(view(logits).shape, logits.dtype)
    classes.class_backward(given, rule, reserved, backend.put(upstream), gradient)
    return backend.get(out), backend.get(gradient)


def iou_loss(backend, predicted, target, weight=None, metric="giou", upstream=1):
    given = pairs.PairInputs(*_put(backend, predicted, target, weight))
    out, gradient = backend.buffer((1,), "f4"), backend.buffer(predicted.shape, predicted.dtype)
    pairs.pair_forward(given, metric, out)
    pairs.pair_backward(given, metric, backend.put([upstream], "f4"), gradient)
    return backend.get(out)[0], backend.get(gradient)


def yolo_loss(
    backend,
    distances,
    logits,
    batch,
    size,
    strides,
    upstream=(1, 1, 1),
    weights=None,
    *,
    top_k=10,
    final_k=None,
    bins=None,
    explains=False,
):
    given, rows = yolo.YoloInputs(*_put(backend, distances, logits, weights)), logits.shape[::2]
    head = yolo.yolo_head(size, strides, bins or distances.shape[1] // 4, top_k, final_k, 0.5, 6.0)
    out, saved = backend.buffer((3,), "f4"), _saved(backend, (3,), rows)
    yolo.yolo_forward(given, batch, head, out, saved, backend.buffer(rows, "i4"), explains)
    gradients = [backend.buffer(x.shape, x.dtype) for x in (distances, logits)]
    yolo.yolo_backward(given, head, saved, backend.put(upstream, "f4"), *gradients)
    return [backend.get(x) for x in (out, *gradients)]


def set_loss(
    backend,
    logits,
    predicted,
    batch,
    kind,
    upstream=None,
    matched=None,
    divisor=None,
    explains=False,
):
    """Both predictions have the layers first."""
    terms, both = (len(logits), 3), [np.concatenate(x) for x in (logits, predicted)]
    make, _, _, settings = STOCK["softmax" if kind == "softmax" else "focal"]
    sigmoids = None if kind == "softmax" else classes.class_rule(kind, None, 2, kind == "varifocal")
    rule, given = sets.SetRule(sigmoids, 0.1, rule_of(make(**settings))[0]), _put(backend, *both)
    out, saved = backend.buffer(terms, "f4"), _saved(backend, terms, both[0].shape[:2])
    more = *_put(backend, matched), divisor, out, saved, explains
    sets.set_forward(sets.SetInputs(*given), batch, rule, *more)
    gradients = [backend.buffer(x.shape, x.dtype) for x in both]
    upstream = backend.put(np.ones(terms) if upstream is None else upstream, "f4")
    sets.set_backward(sets.SetInputs(*given), rule, saved, upstream, *gradients)
    shaped = zip(gradients, (logits, predicted), strict=True)
    return backend.get(out), *(backend.get(x).reshape(like.shape) for x, like in shaped)
