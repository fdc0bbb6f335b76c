"""What the matchers share on a GPU, where a block has a box and a thread has a prior."""

from ..._core.batch import AssignArgs, GroundTruth, ThreadTile
from ..._core.select import LONGEST_LIST, clear, offer
from ..._core.types import Array
from ..runtime.blocks import split
from ..runtime.language import barrier, block_size, device, int64, quotient, thread
from ..runtime.launcher import blocks_for

BOX_THREADS = 128
KEYS = 2 * LONGEST_LIST  # in a block's memory, for all its threads' lists
_COLUMNS = 16
_MOST_BLOCKS = 4093  # A prime, so that padding does not leave the same blocks idle in each round.
_IDLE = 1 << 40  # a row beyond every grid


def box_blocks(gt: GroundTruth) -> int:
    return min(gt.labels.size, _MOST_BLOCKS)


def prior_blocks(job: AssignArgs) -> int:
    return blocks_for(job.images * job.width)


@device
def thread_tile(size: int) -> tuple[ThreadTile, int]:
    """As many threads as have room for a list of that size, and how many those are."""
    most = min(block_size(), quotient(KEYS, size))
    columns = int64(min(most, _COLUMNS))
    rows = quotient(most, columns)
    row, column = split(thread(), columns)
    return ThreadTile(row if row < rows else _IDLE, rows, column, columns), rows * columns


@device
def start_lists(keys: Array, size: int, members: int, first: int) -> None:
    """Empty the lists of the members from `first` on, once all have finished with the old ones."""
    barrier()
    if first <= thread() < members:
        clear(keys, thread() * size, size)


@device
def merge_lists(keys: Array, size: int, members: int) -> None:
    """Afterwards the first list holds the best of all."""
    gap = 1
    while gap < members:
        barrier()
        if thread() & (2 * gap - 1) == 0 and thread() + gap < members:
            for i in range(size):
                key = keys[(thread() + gap) * size + i]
                if key <= keys[(thread() + 1) * size - 1]:
                    break  # The rest of that list is lower still.
                offer(keys, thread() * size, size, key)
        gap *= 2
    barrier()
