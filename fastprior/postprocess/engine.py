"""The one way from outputs to detections, for `Postprocessor` and `detect`.

A `Plan` holds all that follows from the outputs' shapes, strides and dtypes, and is made once for
them. `run` then launches the kernels: they find the detections, count them, and write them.
"""

import itertools
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from .._core.postprocess import flaws
from .._core.postprocess.decode import FRAME_COLUMNS
from .._core.postprocess.records import (
    MOST_LABELS,
    Bounds,
    Coding,
    FastNms,
    Head,
    MaskArgs,
    PostprocessArgs,
    Results,
    Selection,
    Suppression,
)
from .._core.rotated import probiou_reach
from .._core.types import BOOL, FLOAT32, INT32, INT64, UINT8, Array, DType, NumPyArray, Shape
from .._inputs.arrays import least_above
from .._inputs.backend import HOST, Backend
from .._util.faults import warn
from .._util.memory import check_memory
from .._util.subnormals import flushes_subnormals, next_above
from ..priors.prior_set import PriorSet, check_corners
from ..targets import Detections, MaskDetections, PointDetections, PoseDetections, RotatedDetections
from . import diagnosis
from .family import BoxCoding, Family, Overlap, Scope, has_column, has_priors, scales_of
from .layouts import (
    Given,
    Match,
    Scale,
    dequantized,
    is_readable,
    level_table,
    match,
    read_columns,
    width_of,
)
from .letterbox import Pair, crops_for

# Of the outputs: their names, each one's shape, strides and dtype, and any scales. And last,
# whether this thread takes subnormal numbers for 0, which moves a threshold.
Key: TypeAlias = tuple[Sequence[Any], tuple[Any, ...], tuple[Scale | None, ...], bool]

DETECT = "detect"  # the name of its plans
_MOST_CANDIDATES = 2**31 - 1
_DOUBTED_ROWS = 1024
_layout_of = operator.attrgetter("shape", "strides", "dtype")


class Plan(NamedTuple):
    name: str
    match: Match
    copies: list[int]  # the outputs that kernels cannot read where they lie
    addresses: struct.Struct  # of the outputs
    priors: NumPyArray
    tables: tuple[NumPyArray, ...]  # of a PostprocessArgs; none if there are copies to make
    rules: tuple[int, Head, Coding, Bounds, Selection, Suppression]  # the rest of it
    fast_nms: FastNms | None
    result: type[Detections[Any]]
    parts: list[tuple[Shape, DType]]  # of the result: what a row has in each
    sound: set[int]  # the summaries that show no flaw, so that each is judged once
    settled: set[str]  # the warnings that are given or ruled out, for all its owner's plans


def planned(
    backend: Backend,
    plans: Callable[[Any, Key], Plan],
    settings: Any,
    names: Sequence[Any],
    views: list[Any],
    scales: tuple[Scale | None, ...] = (),
) -> Plan:
    """Their plan. Views that the kernels cannot read are replaced by copies."""
    plan = plans(settings, (names, tuple(map(_layout_of, views)), scales, flushes_subnormals()))
    if not plan.copies:
        return plan
    for i in plan.copies:
        if scale := plan.match.given[i].scale:
            host = dequantized(backend.download(views[i]), scale)
            views[i] = backend.upload(np.ascontiguousarray(host))
        else:
            views[i] = backend.convert(views[i], FLOAT32)
    return plans(settings, (names, tuple(map(_layout_of, views)), scales, flushes_subnormals()))


def run(
    backend: Backend,
    views: Sequence[Array],
    plan: Plan,
    priors: Array,
    frames: bytes,
    photos: tuple[Pair, ...] = (),
) -> Detections[Any]:
    """`priors` are (P, 4) float32 on the backend. There is one frame, or one for each image."""
    kernels, images = backend.kernels, plan.match.images
    call = frames * images if len(frames) == 8 * FRAME_COLUMNS else frames
    call += plan.addresses.pack(*map(backend.address, views))
    tables = backend.upload(np.frombuffer(call, INT64)), priors, *map(backend.resident, plan.tables)
    job = PostprocessArgs._make(tables + plan.rules)
    found, masks = kernels.postprocess_find(job), None
    if plan.fast_nms:
        kernels.postprocess_fast_nms(job, plan.fast_nms, found)
    if plan.result is MaskDetections:
        masks = _mask_args(backend, photos, plan)
        kernels.postprocess_drop_empty(job, masks, found)
    numbers = backend.download(found.counts).tolist()
    rows = sum(numbers[: job.images])
    if not plan.sound.issuperset(numbers[job.images :]) or (rows and "doubt" not in plan.settled):
        with np.errstate(all="ignore"):
            _examine(backend, views, plan, priors, numbers)
    layouts = [((images + 1,), INT64)] + [((rows, *shape), dtype) for shape, dtype in plan.parts]
    if backend is HOST:  # Its own methods would take a quarter of a small call's time.
        parts: list[Any] = [*itertools.starmap(np.empty, layouts)]
        flat: list[Any] = [*map(np.ndarray.ravel, parts)]
    else:
        parts, flat = backend.outputs(layouts, (), ())
    if not job.images:  # Outputs without any rows go to the kernels as a batch without images.
        parts[0], flat[0] = backend.zeros((images + 1,), INT64)
    out = Results._make((*flat, flat[2], flat[2])[:7])  # Parts that it lacks are never written.
    kernels.postprocess_write(job, found, out)
    if masks:
        result, pixels = backend.zeros((rows, masks.height, masks.width), BOOL)
        kernels.postprocess_write_masks(job, masks, found, flat[0], pixels)
        sizes = photos or (plan.match.priors.image_size,)
        parts += result, sizes * images if len(sizes) == 1 else sizes
    elif plan.result is RotatedDetections:
        kernels.postprocess_write_rotated(job, out, flat[5])
    return plan.result(*parts)


def _mask_args(backend: Backend, photos: tuple[Pair, ...], plan: Plan) -> MaskArgs:
    family, size = plan.match.family, plan.match.priors.image_size
    height, width = map(max, zip(*(photos or [size]), strict=True))
    backend.check_memory(height, width, "rows of a mask")
    crops = crops_for(photos, size, family.resize, family.prototype_stride)
    rows, columns = next(slot.extent for slot in plan.match.slots if slot.has_prototypes)
    return MaskArgs(backend.upload(crops), rows, columns, height, width)


def _examine(
    backend: Backend, views: Sequence[Array], plan: Plan, priors: Array, numbers: list[int]
) -> None:
    """Raise for the first image with a flaw, or warn. `numbers` are the counts of a Found."""
    found, images, arrays, reads = plan.match, len(numbers) // 2, list[NumPyArray](), 0

    def read(most: int | None = None) -> diagnosis.Columns:
        nonlocal reads
        arrays.extend(map(backend.download, views[len(arrays) :]))
        reads += 1
        return read_columns(found, arrays, image, most)

    for image, summary in enumerate(numbers[images:]):
        if summary in plan.sound:
            continue
        share, before = diagnosis.shares_in(summary), reads
        if share[flaws.BAD_PRIOR]:  # Only `detect` takes priors that the host has not seen.
            check_corners("priors", np.ascontiguousarray(backend.download(priors)))
        flaw = diagnosis.flaw_of_scores(found, share, read)
        if plan.name != DETECT:
            flaw = flaw or diagnosis.flaw_of_boxes(found, share, read)
        if flaw:
            raise ValueError(diagnosis.refusal(plan.name, found, image, flaw))
        if share[flaws.NOT_A_NUMBER] == flaws.MOST and "nan" not in plan.settled:
            plan.settled.add("nan")
            warn(
                f"most outputs of image {image} are NaN or infinite, and give no detections. The "
                "model has diverged, or overflows in half precision"
            )
        if reads == before:  # Then the verdict rests on the summary alone.
            plan.sound.add(summary)
    if "doubt" not in plan.settled and any(numbers[:images]):
        plan.settled.add("doubt")
        image = int(np.argmax(numbers[:images]))
        if doubt := diagnosis.doubt_about(found, read(_DOUBTED_ROWS)):
            warn(f"unless the scene is crowded, these are not the outputs of {plan.name}: {doubt}")


def plan_for(
    name: str, family: Family, priors: PriorSet | None, settled: set[str], size: Pair, key: Key
) -> Plan:
    """`priors` are for the family's own size, and all plans at that size share them."""
    if size != family.image_size:
        family, priors = replace(family, image_size=size), None
    names, layouts, scales, flushes = key
    arrays = zip(names, layouts, scales or [None] * len(names), strict=True)
    given = [Given._make((own, *layout, scale)) for own, layout, scale in arrays]
    found = match(family, given, priors) or diagnosis.refuse_shapes(name, family, given)
    diagnosis.refuse_lookalike(name, found)
    diagnosis.refuse_dtypes(found)
    if family.normalized and family.channels_last is None:
        diagnosis.refuse_cubes(found)
    if len(found.priors) * found.classes > _MOST_CANDIDATES:
        raise ValueError(f"priors x classes must be at most {_MOST_CANDIDATES:,}")
    check_memory(found.images * len(found.priors), 12, "priors in all its images")
    selection, is_rotated = _selection(found, flushes), has_column(family, "angle")
    suppression, fast_nms = _suppression(found, selection.top_k, is_rotated)
    pairs = zip(found.slots, found.order, strict=True)
    copies = [index for slot, index in pairs if not is_readable(slot, given[index])]
    images = found.images if all(min(slot.extent) for slot in found.slots) else 0
    boxes, wanted = found.priors.boxes.astype(FLOAT32, copy=False), _wanted(found)
    boxes.flags.writeable = False  # If it is the PriorSet's own, a GPU has one copy of it.
    tables = () if copies else (level_table(found), wanted)
    rules = images, _head(found, wanted), _coding(found), _bounds(found), selection, suppression
    job = struct.Struct(f"{len(given)}q"), boxes, tables, rules
    return Plan(name, found, copies, *job, fast_nms, *_result(found.family), set(), settled)


def _result(family: Family) -> tuple[type[Detections[Any]], list[tuple[Shape, DType]]]:
    parts: list[tuple[Shape, DType]] = [((4,), FLOAT32), ((), FLOAT32), ((), INT64), ((), INT32)]
    if has_column(family, "angle"):
        return RotatedDetections, [*parts, ((5,), FLOAT32)]
    if not family.points:
        return MaskDetections if family.prototypes else Detections, parts
    parts.append(((family.points, 2), FLOAT32))
    if family.visibility:
        return PoseDetections, [*parts, ((family.points,), FLOAT32)]
    return PointDetections, parts


def _wanted(found: Match) -> NumPyArray:
    family, first = found.family, int(found.family.background is True)
    classes = family.classes if has_column(family, "label") else found.classes
    names, kept = family.class_names, family.keep_classes
    if names and classes and len(names) not in (first + classes, bool(family.background) + classes):
        raise ValueError(
            f"class_names has {len(names)} names, but the labels go from 0 to {first + classes - 1}"
        )
    if kept is None:
        return np.ones(1, UINT8)
    for label in kept:
        if classes and not first <= label < first + classes:
            raise ValueError(
                f"keep_classes has {label}, but the labels go from {first} to {first + classes - 1}"
            )
    wanted = np.zeros(max(kept, default=0) + 2, UINT8)
    wanted[list(kept)] = 1
    return wanted


def _head(found: Match, wanted: NumPyArray) -> Head:
    family = found.family
    return Head(
        len(found.priors),
        len(found.priors.level_offsets) - 1,
        found.classes,
        int(family.background is True),
        len(wanted) - 1,
        {True: -1, "last": found.classes, False: 0}[family.background],
        has_column(family, "objectness"),
        (family.classes or MOST_LABELS) * has_column(family, "label"),
        width_of(family, "points") + family.prototypes + has_column(family, "angle"),
        2 * family.points,
        family.visibility and family.points > 0,
        family.clip_points,
    )


def _coding(found: Match) -> Coding:
    family = found.family
    x, y, width, height = map(np.float32, scales_of(family, found.priors))
    least_log, most_log = map(np.float32, family.log_sides)
    kind = get_args(BoxCoding).index(family.coding)
    in_fractions = family.normalized and not found.priors.normalized
    rest = family.y_first, family.bins, least_log, most_log, in_fractions
    return Coding(kind, x, y, width, height, *rest)


def _bounds(found: Match) -> Bounds:
    sides = np.array(found.priors.image_size[::-1], FLOAT32)
    extent, units = (sides / sides, 1 / sides) if found.priors.normalized else (sides, sides)
    slack = np.float32(diagnosis.score_slack(found))
    return Bounds._make((*extent, *units, slack, has_priors(found.family)))


def _candidates(found: Match) -> int:
    return len(found.priors) * (found.classes if found.family.multi_label else 1)


def _selection(found: Match, flushes: bool) -> Selection:
    family, candidates = found.family, _candidates(found)
    least_score = np.float32(abs(family.score_threshold))
    top_k = family.top_k or (candidates if has_priors(family) else len(found.priors))
    return Selection(
        family.logits,
        family.softmax,
        family.root,
        least_score if family.inclusive else next_above(least_score, flushes),
        family.multi_label and found.classes > 1,
        get_args(Scope).index(family.top_k_of),
        min(top_k, candidates),
    )


def _suppression(found: Match, top_k: int, is_rotated: bool) -> tuple[Suppression, FastNms | None]:
    family, suppresses = found.family, found.family.iou_threshold is not None
    quotas = {"image": 1, "level": len(found.priors.level_offsets) - 1, "class": found.classes}
    listed = min(_candidates(found), top_k * quotas[family.top_k_of])
    most, threshold = min(family.max_detections or listed, listed), family.iou_threshold or 0
    if family.overlap != "plain" or is_rotated:  # These originals compare in float32.
        threshold = float(np.float32(threshold))
    fast_nms = None
    if suppresses and is_rotated:
        fast_nms = FastNms(np.float32(probiou_reach(threshold)), most)
    agnostic = family.agnostic or not suppresses
    rule = Suppression(
        suppresses and not is_rotated,
        least_above(threshold, FLOAT32),
        get_args(Overlap).index(family.overlap),
        np.float32(family.class_shift),
        agnostic,
        family.weighted,
        1 if agnostic else family.classes or found.classes,
        listed if fast_nms else most,
        listed,
    )
    return rule, fast_nms
