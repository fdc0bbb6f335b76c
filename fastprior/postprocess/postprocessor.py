"""From an exported model's raw outputs to boxes on the photo."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, Unpack, get_args, overload

import numpy as np

from .. import cpu
from .._backends.base import Backend
from .._backends.choose import backend_for
from .._backends.host import HOST
from .._core.postprocess.detect import DetectionRows
from .._core.postprocess.records import (
    Coding,
    Found,
    Head,
    PostprocessArgs,
    Results,
    Selection,
    Suppression,
)
from .._core.postprocess.signature import BEST_PRIOR_SHIFT
from .._core.types import FLOAT32, INT32, INT64, Array, NumPyArray
from .._inputs.thresholds import least_above
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, Kind, Numbers, Size
from .._util.memory import check_memory
from .._util.subnormals import flushes_subnormals, next_above
from ..priors.prior_set import PriorSet
from ..targets import Detections, PointDetections
from .families import FAMILIES, FamilyName
from .family import Anchors, BoxCoding, Clip, Family, Overlap, Scope, priors_of
from .frames import Pair, frames_for
from .layouts import Given, Match, is_readable, level_table, match, slots_of
from .letterbox import Resize
from .misfits import refuse_lookalike, refuse_shapes
from .outputs import HostOutputs, KindOutputs, Quantization, dequantized, named_arrays
from .photos import Photo, photo_sizes
from .plausibility import refuse_implausible

_MOST_CANDIDATES = 2**31 - 1
_SIGNATURE = (1 << BEST_PRIOR_SHIFT) - 1


class Settings(TypedDict, total=False):
    """The fields of a Family that are most often changed."""

    score_threshold: float
    iou_threshold: float
    max_detections: int | None
    multi_label: bool
    agnostic: bool
    anchors: Anchors
    strides: Sequence[int]
    classes: int | None
    top_k: int | None
    logits: bool
    coding: BoxCoding
    bins: int
    variances: Numbers
    weighted: bool
    resize: Resize
    clip: Clip


class _Plan(NamedTuple):
    """All of a call that follows from its outputs' shapes, strides and dtypes."""

    copies: list[int]  # the outputs that kernels cannot read where they lie
    tables: tuple[NumPyArray, ...]  # levels, priors and strides; none if there are copies to make
    match: Match
    rules: tuple[Head, Coding, Selection, Suppression]
    plausible: set[int]  # the signatures of the values that have passed their checks


@dataclass(frozen=True, init=False, repr=False)
class Postprocessor:
    """Turns one family of models' raw outputs into detections, as the family's own code does.

    Args:
        name: One of `postprocessor_names()`, or a `Family` of your own.
        image_size: The network's input, as (height, width) or one number. By default the family's.
        settings: Fields of the `Family` to change, such as score_threshold, iou_threshold,
            max_detections, multi_label, agnostic, anchors and strides.

    Attributes:
        family: The row, with the settings and the image size in it.
        priors: What `Detections.prior` counts.

    >>> output = np.zeros((1, 84, 8400), np.float32)
    >>> output[0, :4, 7], output[0, 4 + 16, 7] = (320, 320, 160, 80), 0.9
    >>> found = Postprocessor("yolov8")(output, photo_size=(960, 1280))
    >>> found.boxes.tolist(), found.labels.tolist()
    ([[480.0, 400.0, 800.0, 560.0]], [16])
    """

    name: str
    family: Family
    image_size: Pair
    priors: PriorSet = dataclasses.field(compare=False)
    _plans: Callable[[tuple[Any, ...], bool], _Plan] = dataclasses.field(compare=False)

    @uncompiled
    def __init__(
        self,
        name: FamilyName | Family,
        image_size: Size | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        row = name if isinstance(name, Family) else FAMILIES[checks.choice("name", name, FAMILIES)]
        for setting in settings.keys() - vars(row).keys():
            raise TypeError(f"{setting!r} is no setting; they are {', '.join(vars(row))}")
        size = checks.size("image_size", row.image_size if image_size is None else image_size)
        family = dataclasses.replace(row, image_size=size, **settings)
        self.__setstate__((name if isinstance(name, str) else "this family", family))

    def __getstate__(self) -> tuple[str, Family]:
        return self.name, self.family

    def __setstate__(self, state: tuple[str, Family]) -> None:
        name, family = state
        size = checks.size("image_size", family.image_size)
        priors = priors_of(family, size)
        slots_of(family, priors)  # Outputs that cannot suit the priors are an error now.
        plans = functools.lru_cache(64)(functools.partial(_plan, name, family, priors))
        vars(self).update(name=name, family=family, image_size=size, priors=priors, _plans=plans)

    def __repr__(self) -> str:
        return f"<Postprocessor for {self.name} at image_size {self.image_size}>"

    @overload
    def __call__(
        self,
        outputs: HostOutputs,
        photo_size: Photo | Sequence[Photo] | None = None,
        *,
        quantization: Quantization | None = None,
    ) -> Detections[NumPyArray]: ...
    @overload
    def __call__(
        self,
        outputs: KindOutputs[Kind],
        photo_size: Photo | Sequence[Photo] | None = None,
        *,
        quantization: Quantization | None = None,
    ) -> Detections[Kind]: ...
    @uncompiled
    def __call__(
        self,
        outputs: HostOutputs | KindOutputs[Kind],
        photo_size: Photo | Sequence[Photo] | None = None,
        *,
        quantization: Quantization | None = None,
    ) -> Detections[AnyArray]:
        """The detections of a batch.

        Args:
            outputs: One array, a sequence or a dict, in any order, with or without the batch axis.
            photo_size: The photo itself, as an array, a tensor or a PIL image, or its (height,
                width); or one for each image. Without it, boxes are in the input's pixels.
            quantization: For outputs of integers, (scale, zero point); or a sequence or dict
                like `outputs`, with a pair for each.

        Returns:
            Float32 detections of the outputs' kind; `PointDetections` if the family has landmarks.

        >>> outputs = {"boxes": np.zeros((2, 1917, 4)), "scores": np.zeros((2, 1917, 91))}
        >>> outputs["scores"][1, 0, 18] = 0.8
        >>> Postprocessor("tf-ssd")(outputs, [(480, 640), (720, 1280)]).counts.tolist()
        [0, 1]
        """
        arrays, flushes = named_arrays(outputs), flushes_subnormals()
        own = [(key, a.shape, a.strides, a.dtype) for key, a in arrays if type(a) is np.ndarray]
        if len(own) == len(arrays):
            plan = self._plans(tuple(own), flushes)
            if not plan.copies:
                return self._run_on_arrays([array for _, array in arrays], photo_size, plan)
        with backend_for([("an output", array) for _, array in arrays]) as backend:
            views, given = [], []
            for key, array in arrays:
                view = backend.view("an output", array)
                if view.dtype.kind in "iub":
                    view = dequantized(backend, key, view, quantization)
                views.append(view)
                given.append((key, view.shape, view.strides, view.dtype))
            plan = self._plans(tuple(given), flushes)
            if plan.copies:
                for i in plan.copies:
                    views[i] = view = backend.convert(views[i], FLOAT32)
                    given[i] = given[i][0], view.shape, view.strides, view.dtype
                plan = self._plans(tuple(given), flushes)
            return self._run(backend, views, photo_size, plan)

    def _frames(self, photo_size: Any, plan: _Plan) -> NumPyArray:
        photos, family = photo_sizes(photo_size, plan.match.images), self.family
        return frames_for(
            photos, self.image_size, self.priors.normalized, family.resize, family.clip
        )

    def _checked_rows(
        self, backend: Backend[Any], views: Sequence[Array], plan: _Plan, found: Found
    ) -> int:
        """The number of detections. Values of a kind not met before are looked at first."""
        numbers, images, arrays = backend.download(found.counts).tolist(), plan.match.images, None
        for image, signature in enumerate(numbers[images:]):
            if signature & _SIGNATURE not in plan.plausible:
                arrays = arrays or [backend.download(view) for view in views]
                best_prior = signature >> BEST_PRIOR_SHIFT
                refuse_implausible(self.name, self.priors, plan.match, arrays, image, best_prior)
                plan.plausible.add(signature & _SIGNATURE)
        return sum(numbers[:images])

    def _run_on_arrays(
        self, arrays: list[NumPyArray], photo_size: Any, plan: _Plan
    ) -> Detections[Any]:
        """`_run` for NumPy's arrays. The backend's calls would add 7% to a YOLOv8 image."""
        addresses = np.array([*map(HOST.address, arrays)], INT64)
        frames, images = self._frames(photo_size, plan), plan.match.images
        job = PostprocessArgs._make((addresses, frames, *plan.tables, images, *plan.rules))
        found = cpu.postprocess_find(job)
        rows, coordinates = self._checked_rows(HOST, arrays, plan, found), job.head.coordinates
        offsets, boxes = np.empty(images + 1, INT64), np.empty((rows, 4), FLOAT32)
        others = np.empty(rows, FLOAT32), np.empty(rows, INT64), np.empty(rows, INT32)
        points = np.empty(rows * coordinates, FLOAT32)
        out = Results(offsets, DetectionRows(boxes.ravel(), *others), points)
        cpu.postprocess_write(job, found, out)
        if coordinates:
            marks = points.reshape(rows, coordinates // 2, 2)
            return PointDetections(offsets, boxes, *others, marks)
        return Detections(offsets, boxes, *others)

    def _run(
        self, backend: Backend, views: list[Array], photo_size: Any, plan: _Plan
    ) -> Detections[Any]:
        addresses = backend.upload(np.array([backend.address(view) for view in views], INT64))
        frames, images = backend.upload(self._frames(photo_size, plan)), plan.match.images
        tables = map(backend.resident, plan.tables)
        job = PostprocessArgs._make((addresses, frames, *tables, images, *plan.rules))
        found, points = backend.kernels.postprocess_find(job), plan.match.family.points
        rows = self._checked_rows(backend, views, plan, found)
        offsets, starts = backend.empty((job.images + 1,), INT64)
        boxes, corners = backend.empty((rows, 4), FLOAT32)
        scores, values = backend.empty((rows,), FLOAT32)
        labels, columns = backend.empty((rows,), INT64)
        prior, indices = backend.empty((rows,), INT32)
        marks, coordinates = backend.empty((rows, points, 2), FLOAT32) if points else (None, values)
        parts = DetectionRows(backend.flat(corners), values, columns, indices)
        backend.kernels.postprocess_write(
            job, found, Results(starts, parts, backend.flat(coordinates))
        )
        if points:
            return PointDetections(offsets, boxes, scores, labels, prior, marks)
        return Detections(offsets, boxes, scores, labels, prior)


def _plan(
    name: str, family: Family, priors: PriorSet, arrays: tuple[Any, ...], flushes: bool
) -> _Plan:
    given = [Given(*array) for array in arrays]
    found = match(family, priors, given) or refuse_shapes(name, family, priors, given)
    refuse_lookalike(name, found, given)
    if len(priors) * found.classes > _MOST_CANDIDATES:
        raise ValueError(f"priors x classes must be at most {_MOST_CANDIDATES:,}")
    check_memory(found.images * len(priors), 8, "priors in all its images")
    rules = _rules(found.family, priors, found.classes, flushes)
    pairs = zip(found.slots, found.order, strict=True)
    if copies := [index for slot, index in pairs if not is_readable(slot, given[index])]:
        return _Plan(copies, (), found, rules, set())
    levels = level_table(found, priors, given)
    if family.coding.startswith("yolov5") and not priors.levels:
        raise ValueError('the coding "yolov5" needs strides, or priors that know their levels')
    strides = np.array([grid.step[::-1] for grid in priors.levels] or [(1, 1)] * len(levels))
    strides = (strides / (priors.image_size[::-1] if priors.normalized else 1)).astype(FLOAT32)
    boxes = priors.boxes.astype(FLOAT32, copy=False)  # One array, so one copy on a GPU.
    boxes.flags.writeable = False
    return _Plan([], (levels, boxes, strides), found, rules, set())


def _rules(
    family: Family, priors: PriorSet, classes: int, flushes: bool
) -> tuple[Head, Coding, Selection, Suppression]:
    has_objectness = any("objectness" in output.columns for output in family.outputs)
    x, y, width, height = map(
        np.float32, checks.four_variances(family.variances or priors.variances)
    )
    least_log, most_log = map(np.float32, family.log_sides)
    least_score = np.float32(abs(family.score_threshold))
    if not family.inclusive:
        least_score = next_above(least_score, flushes)
    candidates = len(priors) * (classes if family.multi_label else 1)
    top_k = min(family.top_k or candidates, candidates)
    quotas = {"image": 1, "level": len(priors.level_offsets) - 1, "class": classes}
    # Whole numbers meet the threshold exactly, and their users compare in float32.
    threshold = family.iou_threshold
    threshold = threshold if family.overlap == "plain" else float(np.float32(threshold))
    return (
        Head(len(priors), classes, int(family.background), has_objectness, 2 * family.points),
        Coding(
            get_args(BoxCoding).index(family.coding),
            x,
            y,
            width,
            height,
            family.y_first,
            family.bins,
            least_log,
            most_log,
        ),
        Selection(
            family.logits,
            family.root,
            least_score,
            family.multi_label,
            get_args(Scope).index(family.top_k_of),
            top_k,
        ),
        Suppression(
            least_above(threshold, FLOAT32),
            get_args(Overlap).index(family.overlap),
            np.float32(family.class_shift),
            family.agnostic,
            family.weighted,
            min(family.max_detections or candidates, candidates, top_k * quotas[family.top_k_of]),
        ),
    )
