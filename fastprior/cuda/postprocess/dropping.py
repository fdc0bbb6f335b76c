"""Takes rows out of a `Found`, for the steps that follow the walk."""

from ..._core.math.arithmetic import ZERO
from ..._core.postprocess.records import Found
from ..._core.types import NONE
from ..runtime.blocks import block_scan, each_block
from ..runtime.language import barrier, block_size, kernel, quotient, steps, thread


@kernel()
def close_gaps(found: Found, images: int, rows: int, most: int) -> None:
    """Of each image's `rows`, keep the first `most` whose keys are not NONE."""
    width = quotient(found.sums.size, len(found.sums))
    for image in each_block(images):
        count, total = found.counts[image], 0
        for first in steps(0, count, block_size()):
            source = image * rows + first + thread()
            key = found.keys[source] if first + thread() < count else NONE
            before, added = block_scan(1 if key != NONE else 0)
            target, moves = image * rows + total + before, key != NONE and total + before < most
            if moves:
                found.keys[target] = key
            for i in steps(0, width, 1):
                value = found.sums[source, i] if moves else ZERO
                barrier()  # One thread's target is another's source.
                if moves:
                    found.sums[target, i] = value
            total = min(total + added, most)
        barrier()
        if thread() == 0:
            found.counts[image] = total
