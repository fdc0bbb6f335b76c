"""Matches a whole data set, a batch at a time."""

from collections.abc import Iterator

from .._inputs.arrays import Place
from .._inputs.places import to_host
from ..assign.assigner import Assigner
from ..io.annotations import Annotations
from ..targets import SparseTargets

_BATCH = 256


def sparse_batches(
    assigner: Assigner, data: Annotations, place: Place
) -> Iterator[tuple[int, SparseTargets]]:
    """The number of images done, and the targets of the last batch on the host. At least one."""
    images, offsets = len(data.counts), data.offsets
    for first in range(0, max(images, 1), _BATCH):
        last = min(first + _BATCH, images)
        rows = slice(offsets[first], offsets[last])
        boxes, labels = place.result(data.boxes[rows]), place.result(data.labels[rows])
        batch = assigner.sparse(boxes, labels, data.counts[first:last])
        yield last, SparseTargets(*(to_host(*part) for part in vars(batch).items()))
