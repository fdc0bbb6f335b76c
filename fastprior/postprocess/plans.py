"""All of a Postprocessor's call that follows from its outputs' shapes, strides and dtypes."""

from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np

from .._core.boxes.rotated import probiou_reach
from .._core.postprocess.records import Coding, FastNms, Head, Selection, Suppression
from .._core.types import FLOAT32, UINT8, NumPyArray
from .._inputs.thresholds import least_above
from .._util.memory import check_memory
from .._util.subnormals import next_above
from ..priors.prior_set import PriorSet
from .family import BoxCoding, Family, Overlap, Scope, has_column, has_priors
from .frames import Pair
from .grids import scales_of
from .layouts import Given, Match, is_readable, level_table, match, width_of
from .misfits import refuse_lookalike, refuse_shapes

_MOST_CANDIDATES = 2**31 - 1


class Plan(NamedTuple):
    name: str
    copies: list[int]  # the outputs that kernels cannot read where they lie
    tables: tuple[NumPyArray, ...]  # of a PostprocessArgs; none if there are copies to make
    match: Match
    rules: tuple[Head, Coding, Selection, Suppression]
    is_rotated: bool
    fast_nms: FastNms | None
    plausible: set[int]  # the signatures of the values that have passed their checks


def plan_for(
    name: str,
    family: Family,
    priors: PriorSet | None,
    size: Pair,
    arrays: tuple[Any, ...],
    flushes: bool,
) -> Plan:
    """`priors` are for the family's own size, and all plans at that size share them."""
    if size != family.image_size:
        family, priors = replace(family, image_size=size), None
    given = [Given(*array) for array in arrays]
    found = match(family, given, priors) or refuse_shapes(name, family, given)
    refuse_lookalike(name, found, given)
    if len(found.priors) * found.classes > _MOST_CANDIDATES:
        raise ValueError(f"priors x classes must be at most {_MOST_CANDIDATES:,}")
    check_memory(found.images * len(found.priors), 8, "priors in all its images")
    selection, is_rotated = _selection(found, flushes), has_column(family, "angle")
    suppression, fast_nms = _suppression(found, selection.top_k, is_rotated)
    pairs = zip(found.slots, found.order, strict=True)
    copies = [index for slot, index in pairs if not is_readable(slot, given[index])]
    tables = () if copies else (level_table(found, given), *_geometry(found), _wanted(found))
    rules = _head(found), _coding(found), selection, suppression
    return Plan(name, copies, tables, found, rules, is_rotated, fast_nms, set())


def _geometry(found: Match) -> tuple[NumPyArray, NumPyArray]:
    """The priors' boxes, and each level's strides."""
    priors = found.priors
    if found.family.coding.startswith("yolov5") and not priors.levels:
        raise ValueError('the coding "yolov5" needs strides, or priors that know their levels')
    levels = len(priors.level_offsets) - 1
    strides = np.array([grid.step[::-1] for grid in priors.levels] or [(1, 1)] * levels)
    strides = (strides / (priors.image_size[::-1] if priors.normalized else 1)).astype(FLOAT32)
    boxes = priors.boxes.astype(FLOAT32, copy=False)  # One array, so one copy on a GPU.
    boxes.flags.writeable = False
    return boxes, strides


def _wanted(found: Match) -> NumPyArray:
    family, first = found.family, int(found.family.background is True)
    classes = family.classes if has_column(family, "label") else found.classes
    names, kept = family.class_names, family.keep_classes
    if names and classes and len(names) not in (first + classes, bool(family.background) + classes):
        raise ValueError(
            f"class_names has {len(names)} names, but the labels go from 0 to {first + classes - 1}"
        )
    if kept is None:  # Suppression has no group for a label that is too high.
        is_bounded = has_column(family, "label") and family.iou_threshold is not None
        return np.array([1] * classes + [0] if classes and is_bounded else [1], UINT8)
    for label in kept:
        if classes and not first <= label < first + classes:
            raise ValueError(
                f"keep_classes has {label}, but the labels go from {first} to {first + classes - 1}"
            )
    wanted = np.zeros(max(kept, default=0) + 2, UINT8)
    wanted[list(kept)] = 1
    return wanted


def _head(found: Match) -> Head:
    family = found.family
    return Head(
        len(found.priors),
        found.classes,
        int(family.background is True),
        has_column(family, "objectness"),
        has_column(family, "label"),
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
    return Coding(kind, x, y, width, height, family.y_first, family.bins, least_log, most_log)


def _candidates(found: Match) -> int:
    return len(found.priors) * (found.classes if found.family.multi_label else 1)


def _selection(found: Match, flushes: bool) -> Selection:
    family, candidates = found.family, _candidates(found)
    least_score = np.float32(abs(family.score_threshold))
    top_k = family.top_k or (candidates if has_priors(family) else len(found.priors))
    return Selection(
        family.logits,
        width_of(family, "scores", found.classes) * family.softmax,
        family.root,
        least_score if family.inclusive else next_above(least_score, flushes),
        family.multi_label,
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
