"""A loss's forward and backward pass on a test's back end, into guarded buffers."""

import numpy as np

from fastprior.assign.base import rule_of
from fastprior.losses import passes
from fixtures.scenes import STOCK


def assert_close(ours, theirs, tolerance=1e-5):
    """Within a share of the norm."""
    assert ours.shape == np.shape(theirs)
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def _put(backend, *arrays):
    return [None if array is None else backend.put(array) for array in arrays]


def _saved(backend, terms, rows):
    layouts = (terms, "f4"), (rows, "i8"), (rows, "f4"), ((*rows, 4), "f4")
    return [backend.buffer(*layout) for layout in layouts]


def batch_of(backend, boxes, labels, form="list"):
    counts = np.array([len(own) for own in boxes])
    if form == "list":
        return _put(backend, *boxes), _put(backend, *labels), None
    if form == "joined":
        return _put(backend, np.concatenate(boxes), np.concatenate(labels), counts)
    mask = np.arange(counts.max() + 1) < counts[:, None]
    padded, names = np.full((*mask.shape, 4), np.nan, "f4"), np.full(mask.shape, -1)
    padded[mask], names[mask] = np.concatenate(boxes), np.concatenate(labels)
    return _put(backend, padded, names, mask if form == "masked" else counts)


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
    waits=False,
):
    """The loss sees `view(logits)`. With an upstream gradient for each image, it sums by image."""
    upstream = np.float32(upstream).reshape(-1)
    given = backend.strided(logits, view), *_put(backend, labels, quality, weights)
    given += *rule, *reserved, len(upstream) > 1
    out, gradient = (
        backend.buffer(upstream.shape, "f4"),
        backend.buffer(view(logits).shape, logits.dtype),
    )
    passes.class_forward([out], waits, *given)
    passes.class_backward([gradient], backend.put(upstream), *given)
    return backend.get(out), backend.get(gradient)


def iou_loss(backend, predicted, target, weight=None, metric="giou", upstream=1, waits=False):
    given = *_put(backend, predicted, target, weight), metric
    out, gradient = backend.buffer((1,), "f4"), backend.buffer(predicted.shape, predicted.dtype)
    passes.iou_forward([out], waits, *given)
    passes.iou_backward([gradient], backend.put([upstream], "f4"), *given)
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
    waits=False,
):
    given, rows = _put(backend, distances, logits, weights), logits.shape[::2]
    head = size, strides, (bins or distances.shape[1] // 4, top_k, final_k or top_k, 0.5, 6.0)
    out, saved = backend.buffer((3,), "f4"), _saved(backend, (3,), rows)
    passes.yolo_forward((out, *saved, backend.buffer(rows, "i4")), waits, *given, *batch, *head)
    gradients = [backend.buffer(x.shape, x.dtype) for x in (distances, logits)]
    passes.yolo_backward(gradients, backend.put(upstream, "f4"), *given, *saved, *head)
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
    waits=False,
):
    """Both predictions have the layers first."""
    terms, both = (len(logits), 3), [np.concatenate(x) for x in (logits, predicted)]
    make, _, _, settings = STOCK["softmax" if kind == "softmax" else "focal"]
    weights = 0.75 if kind == "varifocal" else 0.25, 2, 0.1
    rule, given = (
        (terms[:1], kind, weights, rule_of(make(**settings))[0], True),
        _put(backend, *both),
    )
    out, saved = backend.buffer(terms, "f4"), _saved(backend, terms, both[0].shape[:2])
    passes.set_forward(
        (out, *saved), waits, *given, *batch, *_put(backend, matched), divisor, *rule
    )
    gradients = [backend.buffer(x.shape, x.dtype) for x in both]
    upstream = backend.put(np.ones(terms) if upstream is None else upstream, "f4")
    passes.set_backward(gradients, upstream, *given, *saved, *rule)
    shaped = zip(gradients, (logits, predicted), strict=True)
    return backend.get(out), *(backend.get(x).reshape(like.shape) for x, like in shaped)


def multibox_loss(
    backend, deltas, logits, targets, negatives=3.0, background=0, *, view=np.asarray, strict=True
):
    """The loss sees `view(logits)`. The upstream gradient is (2, 3)."""
    given = backend.put(deltas), backend.strided(logits, view), *_put(backend, *targets)
    out, rule = backend.buffer((2,), "f4"), (negatives, background, strict)
    saved = backend.buffer((2,), "f4"), backend.buffer(deltas.shape[:-1], "i8")
    passes.multibox_forward((out, *saved), True, *given, *rule)
    gradients = [backend.buffer(x.shape, x.dtype) for x in (deltas, view(logits))]
    passes.multibox_backward(gradients, backend.put([2, 3], "f4"), *given, *saved, *rule)
    return [backend.get(x) for x in (out, *gradients)]
