"""Takes rows out of a `Found`, for the steps that follow the walk."""

from ..._core.postprocess.records import Found
from ..._core.types import NONE
from ..runtime.buffers import flat
from ..runtime.launch import Kernel


@Kernel
def close_gaps(found: Found, images: int, rows: int, most: int) -> None:
    """Of each image's `rows`, keep the first `most` whose keys are not NONE."""
    keys, sums, width = flat(found.keys), flat(found.sums), found.sums.shape[1]
    for image in range(images):
        first = target = image * rows
        for source in range(first, first + flat(found.counts)[image]):
            if keys[source] != NONE and target < first + most:
                keys[target] = keys[source]
                for i in range(width):
                    sums[target * width + i] = sums[source * width + i]
                target += 1
        flat(found.counts)[image] = target - first
