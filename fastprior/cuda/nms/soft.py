"""Soft-NMS in one block: each step lowers the scores and finds the next best in one pass."""

from ..._core.boxes.geometry import NO_OFFSET, area, box_at, iou
from ..._core.postprocess.soft_nms import GONE, Decay, decayed, first_score
from ..._core.types import INT64, NONE, Array
from ..runtime.blocks import block_best, each_in_block
from ..runtime.language import kernel, thread
from ..runtime.launcher import Launcher
from ..runtime.views import View


def nms_soft(launcher: Launcher, decay: Decay) -> tuple[View, View]:
    """The rows that are taken, best first, and their scores at that time."""
    shape, dtype = decay.scores.shape, decay.scores.dtype
    taken, total = launcher.scratch(shape, INT64), launcher.scratch((1,), INT64)
    live, scores = launcher.scratch(shape, dtype), launcher.scratch(shape, dtype)
    launcher.launch(_soft_nms, 1, decay, live, taken, scores, total)
    count = int(launcher.download(total)[0])
    return taken.prefix(count), scores.prefix(count)


@kernel(1024)
def _soft_nms(decay: Decay, live: Array, taken: Array, scores: Array, total: Array) -> None:
    count, last = 0, NONE
    while True:
        top, best = GONE, NONE
        for row in each_in_block(len(live)):  # A row is always the same thread's.
            box = box_at(decay.boxes, row)
            score = first_score(decay, box, decay.scores[row]) if last == NONE else live[row]
            if row == last:
                score = GONE
            elif last != NONE and score >= decay.least_score:
                better = box_at(decay.boxes, last)
                overlap = iou(better, area(better, NO_OFFSET), box, area(box, NO_OFFSET))
                if overlap >= decay.least_iou and (
                    not len(decay.classes) or decay.classes[last] == decay.classes[row]
                ):
                    score = decayed(decay, score, overlap)
            live[row] = score
            if score > top:
                top, best = score, row
        top, last = block_best(top, best, False, live)
        if last == NONE:
            break
        if thread() == 0:
            taken[count], scores[count] = last, top
        count += 1
    if thread() == 0:
        total[0] = count
