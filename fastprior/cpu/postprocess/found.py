"""What all of the CPU's postprocessing kernels do with a job and its `Found`."""

from ..._core.postprocess.flaws import SAMPLES, TRAITS, row_traits, sample_traits, summary_of
from ..._core.postprocess.records import Found, PostprocessArgs
from ..._core.types import NONE, Array
from ..runtime.bits import lowest_bit
from ..runtime.buffers import flat
from ..runtime.compile import helper
from ..runtime.launch import Kernel


@helper
def buffered(job: PostprocessArgs) -> PostprocessArgs:
    """With buffers for its arrays, which are quicker both to index and to compile."""
    call, priors, levels, wanted, images, head, coding, bounds, selection, suppression = job
    a, b, c, d = flat(call), flat(priors), flat(levels), flat(wanted)
    return PostprocessArgs(a, b, c, d, images, head, coding, bounds, selection, suppression)


@helper
def buffers_of(found: Found) -> Found:
    return Found(flat(found.counts), flat(found.keys), flat(found.sums))


@helper
def _add(counts: Array, first: int, traits: int, times: int) -> None:
    while traits:
        counts[first + lowest_bit(traits)] += times
        traits &= traits - 1


@helper
def report(
    job: PostprocessArgs, found: Found, image: int, total: int, best_key: int, counts: Array
) -> None:
    """Note the image's count, and the summary of its traits. `counts` is scratch."""
    for i in range(2 * TRAITS):
        counts[i] = 0
    for nth in range(SAMPLES):
        _add(counts, 0, sample_traits(job, image, nth, best_key), 1)
    last, run = 0, 0
    for nth in range(total):  # Nearly all rows have the same traits, so runs of them are counted.
        traits = row_traits(job, found, image, nth)
        if traits != last:
            _add(counts, TRAITS, last, run)
            last, run = traits, 0
        run += 1
    _add(counts, TRAITS, last, run)
    found.counts[image], found.counts[job.images + image] = total, summary_of(counts)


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
