"""A runtime's outputs as they come: which array is which, and where its numbers lie."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core.postprocess import records
from .._core.postprocess.decode import FRAME_COLUMNS
from .._core.strided import KINDS, REALS
from .._core.types import FLOAT32, INT64, UINT8, DType, NumPyArray, Shape
from .._util import checks
from .._util.kinds import Kind
from .._util.memory import check_memory
from ..priors.prior_set import PriorSet
from .family import Column, Family, Output, has_column, has_priors, priors_of, with_each_strides

HostOutputs: TypeAlias = NumPyArray | Sequence[NumPyArray] | Mapping[Any, NumPyArray]
KindOutputs: TypeAlias = Kind | Sequence[Kind] | Mapping[Any, Kind]
Scale: TypeAlias = tuple[float, float]  # and zero point
_AnyScale: TypeAlias = tuple[Any, Any] | Mapping[str, Any]
Quantization: TypeAlias = _AnyScale | Sequence[_AnyScale] | Mapping[Any, _AnyScale]

TRANSFORMERS_OUTPUTS = "logits", "pred_boxes"
ONLY_NUMPY = {np.ndarray}
_NESTED = (list, tuple, dict)
_INT8 = np.dtype(np.int8)
_ROW_STEP = 64  # Rows are padded to a multiple of it, so that few shapes arise.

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
_SCORE_MAPS = Output(["scores"], "BCHW")
# They only settle ties between shapes, as with four classes.
_USUAL_NAMES = {
    "box": ("box", "loc", "reg", "delta", "dets"),
    "scores": ("cls", "class", "score", "conf", "logit"),
    "objectness": ("obj", "ctr", "cent"),
    "points": ("kps", "point", "land"),
    "label": ("label",),
    "angle": ("angle",),
    "coefficients": ("coef",),
    "prototypes": ("proto",),
    "image": (),
}


class Given(NamedTuple):
    """An array without its values. Strides are in bytes."""

    name: object
    shape: Shape
    strides: Shape
    dtype: DType
    scale: Scale | None = None  # of a quantised one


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
    family: Family  # with its outputs as this export has them
    priors: PriorSet
    given: Sequence[Given]
    slots: list[Slot]
    order: list[int]  # for each slot, its array
    images: int
    classes: int  # columns of scores
    is_a_guess: bool  # only their order told boxes from scores

    @property
    def score_step(self) -> float:
        """The coarsest step in which scores are quantised, or 0."""
        pairs = zip(self.slots, self.order, strict=True)
        return max((self.given[i].scale or (0, 0))[0] for slot, i in pairs if slot.has_scores)


def named_arrays(outputs: Any, family: Family) -> tuple[Sequence[Any], list[Any]]:
    """The arrays' names or positions, and the arrays.

    Lists and dicts among them are passed over: PyTorch's YOLO models add their raw maps so.
    So is all else beside the two outputs of transformers' detectors.
    """
    names: Sequence[Any] = (0,)
    if isinstance(outputs, (list, tuple)):
        names, arrays = family.output_names or (), [*outputs]
        names = names if len(names) == len(arrays) else range(len(arrays))
    elif type(outputs) is np.ndarray or not isinstance(outputs, Mapping):
        return names, [outputs]
    else:
        names, arrays = tuple(outputs), [*outputs.values()]
    if len(arrays) > 2 == len(family.outputs) and {*TRANSFORMERS_OUTPUTS} <= {*names}:
        return TRANSFORMERS_OUTPUTS, [arrays[[*names].index(key)] for key in TRANSFORMERS_OUTPUTS]
    if {*map(type, arrays)} == ONLY_NUMPY:
        return names, arrays
    places = [i for i, array in enumerate(arrays) if not isinstance(array, _NESTED)]
    if not places:
        raise TypeError("outputs must be an array, or a sequence or dict of arrays; got none")
    return tuple(names[i] for i in places), [arrays[i] for i in places]


def scales_for(
    quantization: Any, outputs: Any, family: Family, names: Sequence[Any], views: Sequence[Any]
) -> tuple[Scale | None, ...]:
    """For each of the `named_arrays`: its scale and zero point, if it has integers and a pair."""
    order = list(outputs if isinstance(outputs, Mapping) else family.output_names or ())
    return tuple(
        _scale_for(quantization, name, order.index(name) if name in order else name)
        if view.dtype.kind in "iub"
        else None
        for name, view in zip(names, views, strict=True)
    )


def _scale_for(quantization: Any, key: Any, position: int) -> Scale | None:
    pair = _as_pair(quantization)
    if pair is None and isinstance(quantization, Mapping):
        pair = _as_pair(quantization.get(key, quantization.get(position)))
    elif pair is None and checks.is_list(quantization):
        pair = _as_pair(dict(enumerate(quantization)).get(position))
    if pair is None:
        return None
    (scale,) = checks.positive("the scale in quantization", pair[0])
    return scale, checks.finite("the zero point", pair[1])


def _as_pair(given: Any) -> list[Any] | None:
    """Two numbers, which LiteRT has as arrays of one, in its `quantization_parameters`."""
    if isinstance(given, Mapping):
        given = given.get("quantization_parameters", given)
        given = [given[key] for key in ("scales", "zero_points") if key in given]
    if not checks.is_list(given) or len(parts := list(given)) != 2:
        return None
    numbers = [
        part[0] if isinstance(part, list | tuple | np.ndarray) and np.shape(part) == (1,) else part
        for part in parts
    ]
    return None if any(map(checks.is_list, numbers)) else numbers


def rows_by_image(rows: NumPyArray, least_images: int) -> NumPyArray:
    """A batch from rows that start with their image's number. Each row keeps its place there, and
    the other images have padding in it."""
    rows = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    used = np.flatnonzero(rows[:, 0] >= 0)
    numbers = rows[used, 0]
    for number in numbers[(numbers != np.floor(numbers)) | np.isinf(numbers)]:
        raise ValueError(f"each row must start with the number of its image; got {number:.4g}")
    images = max(int(numbers.max(initial=0)) + 1, least_images)
    count = len(rows) + -len(rows) % _ROW_STEP
    check_memory(images * count, 4 * rows.shape[1], "rows in all its images")
    batch = np.full((images, count, rows.shape[1]), -1, FLOAT32)
    batch[numbers.astype(INT64), used] = rows[used]
    return batch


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
    # Exports for accelerators split the columns, so that each kind has its own quantisation.
    split = [replace(out, columns=[column]) for out in family.outputs for column in out.columns]
    if has_priors(family) and len(split) > len(family.outputs):
        forms.append(replace(family, outputs=split))
    for form in forms:
        stated = slots_of(form, priors)
        layouts = [stated]
        # Split and transposed, YOLOv8's outputs would be YOLO-NAS's, whose boxes are corners.
        if has_priors(form) and len(form.outputs) <= len(family.outputs):
            layouts.append(
                [s if s.has_prototypes else s._replace(axes=_OTHER_AXES[s.axes]) for s in stated]
            )
        for slots in layouts:
            has_maps = any(slot.axes == "BCHW" for slot in slots)
            if not (has_maps and family.channels_last):
                yield form, slots
            if has_maps and family.channels_last is not False:  # as in LiteRT and on Hailo
                yield form, [s._replace(axes="BHWC") if s.axes == "BCHW" else s for s in slots]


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
        for rows in [1] if has_priors(own) else sorted(counts):
            priors = priors_of(own, size, max(rows, 1)) if known is None else known
            for form, slots in _forms(own, priors):
                if not rows:  # A PriorSet cannot be empty.
                    slots = [s if s.has_prototypes else s._replace(extent=(0,)) for s in slots]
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
        widths = {j: _classes_in(family, slot, given[j].shape) for j in free}
        most = max((width for width in widths.values() if width is not None), default=None)
        if most is None:
            return None
        fitting = [j for j in free if widths[j] == most]
        named = [j for j in fitting if any(word in str(given[j].name).lower() for word in words)]
        named = named or [j for j in fitting if not _is_named(given[j])] or fitting
        is_a_guess |= len(named) > 1 and "box" in slot.output.columns
        order[i] = i if i in named and len(given) == len(slots) else named[0]
        free.remove(order[i])
        batches.add(_by_axis(slot, given[order[i]].shape).get("B", 1))
        classes.add(most)
    used, spare = ([given[j].shape for j in part] for part in (order, free))
    if len(batches) > 1 or len(classes - {0}) > 1:
        return None
    images = batches.pop()
    if spare and not (_repeats(spare, used) or _are_sums(family, slots, images, spare)):
        return None
    return Match(family, priors, given, slots, order, images, max(classes), is_a_guess)


def _are_sums(family: Family, slots: list[Slot], images: int, spare: list[Shape]) -> bool:
    """Rockchip adds to each level's boxes and scores a map of the scores' sum."""
    sizes = [images * math.prod(slot.extent) for slot in slots if slot.output == _SCORE_MAPS]
    return family.coding == "distances" and sorted(sizes) == sorted(map(math.prod, spare))


def _is_named(array: Given) -> bool:
    return any(word in str(array.name).lower() for words in _USUAL_NAMES.values() for word in words)


def _repeats(spare: list[Shape], used: list[Shape]) -> bool:
    """Whether they hold the same numbers in another form, as YOLOv5's maps and its output do."""
    is_other_form = not {*map(len, spare)} & {*map(len, used)} and len(spare) != len(used)
    return is_other_form and sum(map(math.prod, spare)) == sum(map(math.prod, used))


def is_readable(slot: Slot, array: Given) -> bool:
    """Whether kernels can read it where it lies: a map needs one step from prior to prior."""
    step = _by_axis(slot, array.strides)
    has_gaps = "W" in step and min(slot.extent) > 1 and step["H"] != slot.extent[1] * step["W"]
    return not has_gaps and (array.dtype in REALS or array.dtype in (UINT8, _INT8))


def _parts(found: Match, slot: Slot) -> Iterator[tuple[Column, int, int]]:
    """What a prior has in a slot: each part's name, first column and width."""
    column = 0
    for name in slot.output.columns:
        yield name, column, (width := width_of(found.family, name, found.classes))
        column += width


def level_table(found: Match) -> NumPyArray:
    """The `levels` of a PostprocessArgs."""
    priors, offsets = found.priors, found.priors.level_offsets
    table = np.zeros((len(offsets) - 1, records.LEVEL_COLUMNS), INT64)
    table[:, records.FIRST], table[:, records.STOP] = offsets[:-1], offsets[1:]
    if found.family.coding.startswith("yolov5") and not priors.levels:
        raise ValueError('the coding "yolov5" needs strides, or priors that know their levels')
    strides = np.array([grid.step[::-1] for grid in priors.levels] or [(1, 1)])
    strides = (strides / (priors.image_size[::-1] if priors.normalized else 1)).astype(FLOAT32)
    table[:, records.STRIDES : records.BOX] = strides.view(np.int32)
    for slot, index in zip(found.slots, found.order, strict=True):
        array = found.given[index]
        step, (scale, zero_point) = _by_axis(slot, array.strides), array.scale or (1, 0)
        # The kernels read an int8 as the uint8 that is 128 more.
        floats = np.array([zero_point + 128 * (array.dtype == _INT8), scale], FLOAT32)
        row_step = step["N"] if "N" in step else step["W" if slot.extent[1] > 1 else "H"]
        anchor_step = step.get("A", _by_axis(slot, array.shape)["C"] // slot.repeats * step["C"])
        rest = KINDS[array.dtype], step.get("B", 0), row_step, step["C"], *floats.view(np.int32)
        for nth, level in enumerate(slot.levels):
            first = -offsets[slot.levels[0]] * row_step
            if "W" in step:
                first = 0 if slot.has_prototypes else nth * anchor_step - offsets[level] * row_step
            for name, column, _ in _parts(found, slot):
                skipped = name == "scores" and found.family.background is True
                if start := _STARTS.get(name):
                    offset = first + (column + skipped) * step["C"]
                    table[level, start : start + 8] = (
                        found.images * FRAME_COLUMNS + index,
                        offset,
                        *rest,
                    )
    return table


def dequantized(array: NumPyArray, scale: Scale | None) -> NumPyArray:
    """As float32: (q - zero point) * scale, or without a scale the numbers themselves."""
    with np.errstate(all="ignore"):
        values = array.astype(FLOAT32)
    return values if scale is None else (values - np.float32(scale[1])) * np.float32(scale[0])


def read_columns(
    found: Match, arrays: Sequence[NumPyArray], image: int, most: int | None = None
) -> dict[str, NumPyArray]:
    """Each kind of column of host arrays, with a row for each prior, or for about `most`."""
    columns: dict[str, list[NumPyArray]] = {}
    step = len(found.priors) // (most or len(found.priors)) | 1
    for slot, nth in zip(found.slots, found.order, strict=True):
        if slot.has_prototypes:
            continue
        array, axes = arrays[nth], slot.axes
        array = array[image] if array.ndim == len(axes) else array
        array = np.moveaxis(array, axes.index("C") - 1, -1)
        if "A" not in axes:  # Each anchor's columns follow the last one's.
            array = np.moveaxis(array.reshape(*array.shape[:-1], slot.repeats, -1), -2, 0)
        rows = array[
            np.unravel_index(np.arange(0, math.prod(array.shape[:-1]), step), array.shape[:-1])
        ]
        rows = dequantized(rows, found.given[nth].scale if rows.dtype.kind in "iub" else None)
        for name, column, width in _parts(found, slot):
            columns.setdefault(name, []).append(rows[:, column : column + width])
    return {name: np.concatenate(parts) for name, parts in columns.items()}
