"""A batch as `Assigner`'s kernels take it: contiguous rows, and each image's offset."""

from collections.abc import Sequence

import numpy as np

from .._backends.base import Backend
from .._core.assign.anchor import Batch
from .._core.types import INT32, INT64, Array, DType
from .batch import BatchViews


def label_type(labels: Sequence[Array]) -> DType:
    """int32 if the user's labels are, else int64."""
    if len(labels) == 1:
        return INT32 if labels[0].dtype == INT32 else INT64
    # An empty image's dtype is often an accident, as with np.array([]).
    dtypes = {view.dtype for view in labels if view.size}
    dtypes = dtypes or {view.dtype for view in labels if view.dtype.kind == "i"}
    return INT32 if dtypes == {INT32} else INT64


def pack(backend: Backend, views: BatchViews, dtype: DType, kind: DType, unusable: int) -> Batch:
    """Padding, and a label that is no whole number, get the label `unusable`.

    Counts on a GPU that do not fit the boxes show in the last offset.
    """
    boxes = _join(backend, views.boxes, dtype, 0)
    given = views.labels
    labels = _join(backend, given, kind, unusable) if given else backend.ones(views.rows)
    if views.form == "padded":
        width = boxes.shape[1]
        boxes = backend.reshape(boxes, views.rows, boxes.shape[2])
        labels = backend.reshape(labels, views.rows)
        if (present := presence(backend, views)) is not None:
            labels = backend.hide_padding(labels, present, unusable)
        return Batch(boxes, labels, backend.upload(np.arange(views.images + 1) * width))
    if views.counts is not None:
        return Batch(boxes, labels, backend.offsets_of(views.counts, views.rows))
    offsets = np.array([0, views.rows], INT64) if views.offsets is None else views.offsets
    return Batch(boxes, labels, backend.upload(offsets))


def presence(backend: Backend, views: BatchViews) -> Array | None:
    """The mask or the counts, where the kernels run. None if every row is a box."""
    if views.offsets is not None:
        return backend.upload(views.offsets[1:] - views.offsets[:-1])
    return views.mask if views.counts is None else views.counts


def _join(backend: Backend, views: Sequence[Array], dtype: DType, otherwise: int) -> Array:
    if len(views) == 1:
        return backend.convert(views[0], dtype, otherwise)
    return backend.concatenate(views, dtype, otherwise)
