"""Which of a runtime's arrays is which output, and where each level's numbers lie in it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import heads, tables
from .._core.records import BFLOAT16, FLOAT32, FLOAT64, INT64, Array
from .._inputs.arrays import DType, Shape
from ..priors.prior_set import PriorSet
from .family import Column, Family, Output

_STARTS = {
    "box": heads.BOX, "scores": heads.SCORES, "objectness": heads.OBJECTNESS, "points": heads.POINTS
}  # fmt: skip
_KINDS = {
    FLOAT32: tables.FLOAT32,
    FLOAT64: tables.FLOAT64,
    np.dtype(np.float16): tables.FLOAT16,
    BFLOAT16: tables.BFLOAT16,
}
# They only settle ties between shapes, as with four classes.
_USUAL_NAMES = {
    "box": ("box", "loc", "reg", "delta"),
    "scores": ("cls", "class", "score", "conf", "logit"),
    "objectness": ("obj", "ctr", "cent"),
    "points": ("kps", "point", "land"),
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
    levels: range
    extent: Shape  # its priors, or its map's rows and columns
    repeats: int  # of the columns: a map holds them for each anchor
    width: int  # of the columns, without the classes

    @property
    def has_scores(self) -> bool:
        return "scores" in self.output.columns


class Match(NamedTuple):
    order: list[int]  # for each slot, its array
    images: int
    classes: int


def slots_of(family: Family, priors: PriorSet) -> list[Slot]:
    offsets, grids, slots = priors.level_offsets, priors.levels, []
    every = range(len(offsets) - 1)
    # YOLOv5's anchors are levels of their own that share a map.
    maps = itertools.groupby(every, lambda i: grids[i][:2] if grids else i)
    groups = [range(group[0], group[-1] + 1) for group in (list(part) for _, part in maps)]
    for output in family.outputs:
        width = sum(_width(family, column, 0) for column in output.columns)
        for levels in groups if output.per_level else [every]:
            if output.axes != "BCHW":
                count = offsets[levels.stop] - offsets[levels.start]
                slots.append(Slot(output, levels, (count,), 1, width))
            elif grids and all(len(grids[level].sides) == 1 for level in levels):
                slots.append(Slot(output, levels, grids[levels.start].cells, len(levels), width))
            else:
                raise ValueError('the axes "BCHW" need anchors, or a grid with one prior to a cell')
    return slots


def _width(family: Family, column: Column, classes: int) -> int:
    widths = {"box": 4 * family.bins, "objectness": 1, "points": 2 * family.points}
    return widths.get(column, classes + family.background)


def describe(family: Family, slot: Slot) -> str:
    width = slot.width + (family.classes or 0) * slot.has_scores
    columns = str(width)
    if slot.has_scores and not family.classes:
        columns = f"{width} + C" if width else "C"
    if slot.repeats > 1:
        columns = f"{slot.repeats} x ({columns})"
    sides = [columns, *map(str, slot.extent)]
    return f"(B, {', '.join(sides[::-1] if slot.output.axes == 'BNC' else sides)})"


def _classes_in(family: Family, slot: Slot, shape: Shape) -> int | None:
    """0 if the slot has no scores, and None if the shape does not fit."""
    rank = len(slot.extent) + 1
    if len(shape) not in (rank, rank + 1):
        return None
    columns, *extent = shape[-rank:][:: -1 if slot.output.axes == "BNC" else 1]
    if tuple(extent) != slot.extent or columns % slot.repeats:
        return None
    classes = columns // slot.repeats - slot.width
    fits = classes > 0 and family.classes in (None, classes) if slot.has_scores else classes == 0
    return classes if fits else None


def match(family: Family, slots: list[Slot], given: Sequence[Given]) -> Match | None:
    """By shape; among equal shapes by name, and then in the order of the slots."""
    if len(given) != len(slots):
        return None
    order, free, classes, batches = [0] * len(slots), list(range(len(given))), set(), set()
    for i in sorted(range(len(slots)), key=lambda i: slots[i].has_scores):
        slot, words = slots[i], _USUAL_NAMES[slots[i].output.columns[0]]
        fitting = [j for j in free if _classes_in(family, slot, given[j].shape) is not None]
        if not fitting:
            return None
        named = [j for j in fitting if any(word in str(given[j].name).lower() for word in words)]
        order[i] = i if i in (named or fitting) else (named or fitting)[0]
        free.remove(order[i])
        shape = given[order[i]].shape
        batches.add(shape[0] if len(shape) > len(slot.extent) + 1 else 1)
        classes.add(_classes_in(family, slot, shape) or 0)
    if len(batches) > 1 or len(classes - {0}) > 1:
        return None
    return Match(order, batches.pop(), max(classes))


def is_readable(slot: Slot, array: Given) -> bool:
    """Whether kernels can read it where it lies: a map needs one step from prior to prior."""
    if slot.output.axes == "BCHW" and min(slot.extent) > 1:
        return array.dtype in _KINDS and array.strides[-2] == slot.extent[1] * array.strides[-1]
    return array.dtype in _KINDS


def level_table(
    family: Family, priors: PriorSet, slots: list[Slot], found: Match, given: Sequence[Given]
) -> Array:
    """A Job's `levels`."""
    offsets = priors.level_offsets
    table = np.zeros((len(offsets) - 1, heads.LEVEL_COLUMNS), INT64)
    table[:, heads.FIRST], table[:, heads.STOP] = offsets[:-1], offsets[1:]
    for slot, index in zip(slots, found.order, strict=True):
        array, axes = given[index], slot.output.axes
        step = dict(zip(axes[::-1], array.strides[::-1], strict=False))
        row_step = step["N"] if "N" in step else step["W" if slot.extent[1] > 1 else "H"]
        steps, column = (step.get("B", 0), row_step, step["C"]), 0
        for level in slot.levels:
            first, column = (
                (offsets[level], column) if "W" in step else (offsets[slot.levels[0]], 0)
            )
            for name in slot.output.columns:
                skipped = name == "scores" and family.background
                offset, start = (column + skipped) * step["C"] - first * row_step, _STARTS[name]
                table[level, start : start + 6] = index, offset, _KINDS[array.dtype], *steps
                column += _width(family, name, found.classes)
    return table
