"""A Postprocessor's kernels, in order: find the detections, count them, then write them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import cpu
from .._backends.base import HOST, Backend
from .._core.postprocess.detect import DetectionRows
from .._core.postprocess.records import Found, MaskArgs, PostprocessArgs, Results
from .._core.postprocess.signature import BEST_PRIOR_SHIFT
from .._core.types import BOOL, FLOAT32, INT32, INT64, Array, DType, NumPyArray, Shape
from ..targets import (
    Detections,
    MaskDetections,
    PointDetections,
    PoseDetections,
    RotatedDetections,
)
from .frames import Pair, crops_for, frames_for
from .photos import photo_sizes
from .plans import Plan
from .plausibility import refuse_implausible

_SIGNATURE = (1 << BEST_PRIOR_SHIFT) - 1
_HOST: Backend[Any] = HOST
_NOTHING = np.empty(0, FLOAT32)


def run_on_arrays(arrays: list[NumPyArray], photo_size: Any, plan: Plan) -> Detections[Any]:
    """`run` for NumPy's arrays. The backend's calls would add 7% to a YOLOv8 image."""
    if plan.is_rotated or plan.match.family.prototypes:
        return run(_HOST, arrays, photo_size, plan)
    addresses, images = np.array([*map(HOST.address, arrays)], INT64), plan.match.images
    frames = _frames(photo_sizes(photo_size, images), plan)
    job = PostprocessArgs._make((addresses, frames, *plan.tables, images, *plan.rules))
    found = cpu.postprocess_find(job)
    rows, points = _checked_rows(HOST, arrays, plan, found), plan.match.family.points
    offsets, boxes = np.empty(images + 1, INT64), np.empty((rows, 4), FLOAT32)
    others = np.empty(rows, FLOAT32), np.empty(rows, INT64), np.empty(rows, INT32)
    parts = DetectionRows(boxes.ravel(), *others)
    if not points:
        cpu.postprocess_write(job, found, Results(offsets, parts, _NOTHING, _NOTHING))
        return Detections(offsets, boxes, *others)
    marks, visibility = np.empty((rows, points, 2), FLOAT32), np.empty((rows, points), FLOAT32)
    cpu.postprocess_write(job, found, Results(offsets, parts, marks.ravel(), visibility.ravel()))
    if job.head.has_visibility:
        return PoseDetections(offsets, boxes, *others, marks, visibility)
    return PointDetections(offsets, boxes, *others, marks)


def run(backend: Backend, views: Sequence[Array], photo_size: Any, plan: Plan) -> Detections[Any]:
    kernels, images, family = backend.kernels, plan.match.images, plan.match.family
    photos = photo_sizes(photo_size, images)
    addresses = backend.upload(np.array([backend.address(view) for view in views], INT64))
    frames, tables = backend.upload(_frames(photos, plan)), map(backend.resident, plan.tables)
    job = PostprocessArgs._make((addresses, frames, *tables, images, *plan.rules))
    found, masks = kernels.postprocess_find(job), None
    if plan.fast_nms:
        kernels.postprocess_fast_nms(job, plan.fast_nms, found)
    if family.prototypes:
        masks = _mask_args(backend, photos, plan)
        kernels.postprocess_drop_empty(job, masks, found)
    rows = _checked_rows(backend, views, plan, found)
    layouts: list[tuple[Shape, DType]] = [((images + 1,), INT64), ((rows, 4), FLOAT32)]
    layouts += [((rows,), dtype) for dtype in (FLOAT32, INT64, INT32)]
    layouts += [((rows, family.points, 2), FLOAT32)] * bool(family.points)
    layouts += [((rows, family.points), FLOAT32)] * job.head.has_visibility
    layouts += [((rows, 5), FLOAT32)] * plan.is_rotated
    parts, (offsets, boxes, scores, labels, prior, *extras) = backend.outputs(layouts, (), ())
    points, visibility = [*extras, scores, scores][:2]  # Those that it lacks are never written.
    out = Results(offsets, DetectionRows(boxes, scores, labels, prior), points, visibility)
    kernels.postprocess_write(job, found, out)
    if masks:
        result, pixels = backend.zeros((rows, masks.height, masks.width), BOOL)
        kernels.postprocess_write_masks(job, masks, found, offsets, pixels)
        sizes = photos or (plan.match.priors.image_size,)
        return MaskDetections(*[*parts, result, sizes * images if len(sizes) == 1 else sizes])
    if plan.is_rotated:
        kernels.postprocess_write_rotated(job, out, extras[0])
        return RotatedDetections(*parts)
    kinds: list[type[Detections[Any]]] = [Detections, PointDetections, PoseDetections]
    return kinds[len(extras)](*parts)


def _frames(photos: tuple[Pair, ...], plan: Plan) -> NumPyArray:
    family, priors = plan.match.family, plan.match.priors
    return frames_for(photos, priors.image_size, priors.normalized, family.resize, family.clip)


def _mask_args(backend: Backend, photos: tuple[Pair, ...], plan: Plan) -> MaskArgs:
    family, size = plan.match.family, plan.match.priors.image_size
    height, width = map(max, zip(*(photos or [size]), strict=True))
    backend.check_memory(height, width, "rows of a mask")
    crops = crops_for(photos, size, family.resize, family.prototype_stride)
    rows, columns = next(slot.extent for slot in plan.match.slots if slot.has_prototypes)
    return MaskArgs(backend.upload(crops), rows, columns, height, width)


def _checked_rows(backend: Backend[Any], views: Sequence[Array], plan: Plan, found: Found) -> int:
    """The number of detections. Values of a kind not met before are looked at first."""
    numbers, images, arrays = backend.download(found.counts).tolist(), plan.match.images, None
    for image, signature in enumerate(numbers[images:]):
        if signature & _SIGNATURE not in plan.plausible:
            arrays = arrays or [backend.download(view) for view in views]
            refuse_implausible(plan.name, plan.match, arrays, image, signature >> BEST_PRIOR_SHIFT)
            plan.plausible.add(signature & _SIGNATURE)
    return sum(numbers[:images])
