"""Which of a runtime's arrays is which output, and where each level's numbers lie in it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core.postprocess import records
from .._core.strided import KINDS, REALS
from .._core.types import INT64, DType, NumPyArray, Shape
from .._util import checks
from ..priors.prior_set import PriorSet
from .family import Column, Family, Output, has_column, has_priors
from .grids import priors_of, with_each_strides

_STARTS = {
    "box": records.BOX,
    "scores": records.SCORES,
    "objectness": records.OBJECTNESS,
    "label": records.LABELS,
    "prototypes": records.PROTOTYPES,
    **dict.fromkeys(["points", "angle", "coefficients"], records.EXTRAS),
}
# A is the anchors of a cell.
_OTHER_AXES = {"BNC": "BCN", "BCN": "BNC", "BCHW": "BAHWC"}
# They only settle ties between shapes, as with four classes.
_USUAL_NAMES = {
    "box": ("box", "loc", "reg", "delta"),
    "scores": ("cls", "class", "score", "conf", "logit"),
    "objectness": ("obj", "ctr", "cent"),
    "points": ("kps", "point", "land"),
    "label": ("label",),
    "angle": ("angle",),
    "coefficients": ("coef",),
    "prototypes": ("proto",),
}


class Given(NamedTuple):
    """An array without its values. Strides are in bytes."""

    name: object
    shape: Shape
    strides: Shape
    dtype: DType


class Slot(NamedTuple):
    """One array that a family expects."""

    output: Output
    axes: str  # the output's own, or the other ones in which it is exported
    levels: range
    extent: Shape  # its priors, or its map's rows and columns
    repeats: int  # of the columns: a map holds them for each anchor
    width: int  # of the columns, without the classes

    @property
    def has_scores(self) -> bool:
        return "scores" in self.output.columns

    @property
    def has_prototypes(self) -> bool:
        return "prototypes" in self.output.columns


class Match(NamedTuple):
    family: Family  # without its points, if the export has none
    priors: PriorSet
    slots: list[Slot]
    order: list[int]  # for each slot, its array
    images: int
    classes: int  # columns of scores
    is_a_guess: bool  # only their order told boxes from scores


def slots_of(family: Family, priors: PriorSet) -> list[Slot]:
    offsets, grids, slots = priors.level_offsets, priors.levels, []
    every = range(len(offsets) - 1)
    # YOLOv5's anchors are levels of their own that share a map.
    maps = itertools.groupby(every, lambda i: grids[i][:2] if grids else i)
    groups = [range(group[0], group[-1] + 1) for group in (list(part) for _, part in maps)]
    for output in family.outputs:
        width = sum(width_of(family, column) for column in output.columns)
        if "prototypes" in output.columns:
            cells = tuple(-(-side // family.prototype_stride) for side in priors.image_size)
            slots.append(Slot(output, output.axes, every, cells, 1, width))
            continue
        for levels in groups if output.per_level else [every]:
            if output.axes != "BCHW":
                count = offsets[levels.stop] - offsets[levels.start]
                slots.append(Slot(output, output.axes, levels, (count,), 1, width))
            elif grids and all(len(grids[level].sides) == 1 for level in levels):
                cells = grids[levels.start].cells
                slots.append(Slot(output, output.axes, levels, cells, len(levels), width))
            else:
                raise ValueError('the axes "BCHW" need anchors, or a grid with one prior to a cell')
    return slots


def width_of(family: Family, column: Column, classes: int = 0) -> int:
    return {
        "box": 4 * family.bins,
        "scores": classes + bool(family.background),
        "points": (2 + family.visibility) * family.points,
        "coefficients": family.prototypes,
        "prototypes": family.prototypes,
    }.get(column, 1)


def _score_columns(family: Family) -> int | None:
    """Without the background's. None if the shapes tell."""
    return 1 if has_column(family, "label") else family.classes


def describe(family: Family, slot: Slot) -> str:
    width = slot.width + (_score_columns(family) or 0) * slot.has_scores
    columns = str(width)
    if slot.has_scores and not _score_columns(family):
        columns = f"{width} + C" if width else "C"
    if slot.repeats > 1:
        columns = f"{slot.repeats} x ({columns})"
    sides = [
        columns,
        *(map(str, slot.extent) if has_priors(family) or slot.has_prototypes else "N"),
    ]
    return f"(B, {', '.join(sides[::-1] if slot.output.axes == 'BNC' else sides)})"


def _by_axis(slot: Slot, values: Shape) -> dict[str, int]:
    """A shape or its strides, by the letter of each axis. B may be absent."""
    return dict(zip(slot.axes[::-1], values[::-1], strict=False))


def _classes_in(family: Family, slot: Slot, shape: Shape) -> int | None:
    """0 if the slot has no scores, and None if the shape does not fit."""
    # Without their batch axis, three anchors could as well be three images.
    if len(shape) not in (len(slot.axes), len(slot.axes) - ("A" not in slot.axes)):
        return None
    sides = _by_axis(slot, shape)
    columns, rest = divmod(sides["C"] * sides.get("A", 1), slot.repeats)
    extent = tuple(sides[axis] for axis in slot.axes if axis in "NHW")
    if rest or extent != slot.extent or sides.get("A", slot.repeats) != slot.repeats:
        return None
    classes = columns - slot.width
    fits = (
        classes > 0 and _score_columns(family) in (None, classes)
        if slot.has_scores
        else classes == 0
    )
    return classes if fits else None


def _forms(family: Family, priors: PriorSet) -> Iterator[tuple[Family, list[Slot]]]:
    """As the family states its outputs; then as they are also exported."""
    others = [output for output in family.outputs if tuple(output.columns) != ("points",)]
    forms = [family]
    if len(others) < len(family.outputs):
        forms.append(replace(family, outputs=others, points=0))
    for form in forms:
        slots = slots_of(form, priors)
        yield form, slots
        if has_priors(form):
            yield (
                form,
                [s if s.has_prototypes else s._replace(axes=_OTHER_AXES[s.axes]) for s in slots],
            )
        if form.prototypes:  # LiteRT's have their channels last.
            yield (
                form,
                [slot._replace(axes="BHWC") if slot.has_prototypes else slot for slot in slots],
            )


def match(family: Family, given: Sequence[Given], known: PriorSet | None = None) -> Match | None:
    """At the family's image_size. The shapes tell any strides or number of rows that it lacks.

    `known` are its priors, if they have been made already.
    """
    size = checks.size("image_size", family.image_size)
    counts = {
        array.shape[-2 + (family.outputs[0].axes == "BCN")]
        for array in given
        if len(array.shape) in (2, 3)
    }
    for own in with_each_strides(family):
        for rows in [0] if has_priors(own) else sorted(counts - {0}):
            priors = priors_of(own, size, rows) if known is None else known
            for form, slots in _forms(own, priors):
                if found := _match(form, priors, slots, given):
                    return found
    return None


def _match(
    family: Family, priors: PriorSet, slots: list[Slot], given: Sequence[Given]
) -> Match | None:
    """By shape; among equal shapes by name, and then in the order of the slots."""
    order, free, classes, batches = [0] * len(slots), list(range(len(given))), set(), set()
    is_a_guess = False
    for i in sorted(range(len(slots)), key=lambda i: slots[i].has_scores):
        slot, words = slots[i], _USUAL_NAMES[slots[i].output.columns[0]]
        fitting = [j for j in free if _classes_in(family, slot, given[j].shape) is not None]
        if not fitting:
            return None
        named = [j for j in fitting if any(word in str(given[j].name).lower() for word in words)]
        named = named or [j for j in fitting if not _is_named(given[j])] or fitting
        is_a_guess |= len(named) > 1 and "box" in slot.output.columns
        order[i] = i if i in named else named[0]
        free.remove(order[i])
        batches.add(_by_axis(slot, given[order[i]].shape).get("B", 1))
        classes.add(_classes_in(family, slot, given[order[i]].shape) or 0)
    used, spare = ([given[j].shape for j in part] for part in (order, free))
    if len(batches) > 1 or len(classes - {0}) > 1 or (spare and not _repeats(spare, used)):
        return None
    return Match(family, priors, slots, order, batches.pop(), max(classes), is_a_guess)


def _is_named(array: Given) -> bool:
    return any(word in str(array.name).lower() for words in _USUAL_NAMES.values() for word in words)


def _repeats(spare: list[Shape], used: list[Shape]) -> bool:
    """Whether they hold the same numbers in another form, as YOLOv5's maps and its output do."""
    is_other_form = not {*map(len, spare)} & {*map(len, used)} and len(spare) != len(used)
    return is_other_form and sum(map(math.prod, spare)) == sum(map(math.prod, used))


def is_readable(slot: Slot, array: Given) -> bool:
    """Whether kernels can read it where it lies: a map needs one step from prior to prior."""
    step = _by_axis(slot, array.strides)
    if "W" in step and min(slot.extent) > 1:
        return array.dtype in REALS and step["H"] == slot.extent[1] * step["W"]
    return array.dtype in REALS


def _parts(found: Match, slot: Slot) -> Iterator[tuple[Column, int, int]]:
    """What a prior has in a slot: each part's name, first column and width."""
    column = 0
    for name in slot.output.columns:
        yield name, column, (width := width_of(found.family, name, found.classes))
        column += width


def level_table(found: Match, given: Sequence[Given]) -> NumPyArray:
    """The `levels` of a PostprocessArgs."""
    offsets = found.priors.level_offsets
    table = np.zeros((len(offsets) - 1, records.LEVEL_COLUMNS), INT64)
    table[:, records.FIRST], table[:, records.STOP] = offsets[:-1], offsets[1:]
    for slot, index in zip(found.slots, found.order, strict=True):
        array, step = given[index], _by_axis(slot, given[index].strides)
        row_step = step["N"] if "N" in step else step["W" if slot.extent[1] > 1 else "H"]
        anchor_step = step.get("A", _by_axis(slot, array.shape)["C"] // slot.repeats * step["C"])
        steps = step.get("B", 0), row_step, step["C"]
        for nth, level in enumerate(slot.levels):
            first = -offsets[slot.levels[0]] * row_step
            if "W" in step:
                first = 0 if slot.has_prototypes else nth * anchor_step - offsets[level] * row_step
            for name, column, _ in _parts(found, slot):
                skipped = name == "scores" and found.family.background is True
                offset, start = first + (column + skipped) * step["C"], _STARTS[name]
                table[level, start : start + 6] = index, offset, KINDS[array.dtype], *steps
    return table


def read_rows(
    found: Match, arrays: Sequence[NumPyArray], image: int, index: NumPyArray
) -> dict[str, NumPyArray]:
    """Some priors' columns of host arrays, as float64 matrices. `index` rises."""
    columns: dict[str, list[NumPyArray]] = {}
    for slot, nth in zip(found.slots, found.order, strict=True):
        if slot.has_prototypes:
            continue
        first, stop = (found.priors.level_offsets[i] for i in (slot.levels.start, slot.levels.stop))
        array = arrays[nth][image] if arrays[nth].ndim == len(slot.axes) else arrays[nth]
        if slot.axes == "BCHW":
            array = np.moveaxis(array.reshape(slot.repeats, -1, *slot.extent), 1, -1)
        array = array.T if slot.axes == "BCN" else array
        own = index[(index >= first) & (index < stop)] - first
        with np.errstate(invalid="ignore"):  # of a signalling NaN
            rows = array[np.unravel_index(own, array.shape[:-1])].astype(float)
        for name, column, width in _parts(found, slot):
            columns.setdefault(name, []).append(rows[:, column : column + width])
    return {name: np.concatenate(parts) for name, parts in columns.items()}
