"""After NMS: which kept box took each of the others, and the hull of each such group."""

from ..._core.boxes.geometry import has_nan, put_four
from ..._core.boxes.metrics import hull_of, reaches, row_shape
from ..._core.boxes.records import SuppressArgs
from ..._core.types import NONE, Array
from ..runtime.blocks import each_in_grid
from ..runtime.language import kernel, steps
from ..runtime.launcher import Launcher, blocks_for


def nms_merge(launcher: Launcher, job: SuppressArgs, kept: Array, hulls: Array) -> None:
    launcher.launch(_group, blocks_for(len(job.scores)), job, kept)
    launcher.launch(_grow, blocks_for(len(kept)), job.shapes, job.group, kept, hulls)


@kernel()
def _group(job: SuppressArgs, kept: Array) -> None:
    for row in each_in_grid(len(job.scores)):
        shape, job.group[row] = row_shape(job.shapes, row), NONE
        is_void = has_nan(shape.hull) or job.scores[row] != job.scores[row]
        for nth in steps(0, 0 if is_void else len(kept), 1):
            other = kept[nth]
            is_rival = not len(job.classes) or job.classes[other] == job.classes[row]
            if other == row or (
                is_rival and reaches(job.metric, row_shape(job.shapes, other), shape, job.floor)
            ):
                job.group[row] = nth
                break


@kernel()
def _grow(shapes: Array, group: Array, kept: Array, hulls: Array) -> None:
    for nth in each_in_grid(len(kept)):
        hull = row_shape(shapes, kept[nth]).hull
        for row in steps(0, len(group), 1):
            if group[row] == nth:
                hull = hull_of(hull, row_shape(shapes, row).hull)
        put_four(hulls, nth, hull)
