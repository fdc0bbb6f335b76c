"""How well a set of priors covers a data set's boxes, and what is wrong with the boxes."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Final, NamedTuple, TypedDict

import numpy as np

from .._core.types import NumPyArray
from .._inputs.devices import named_backend
from .._util import checks
from .._util.kinds import DataRule, Device, Resize
from ..assign.assigner import Assigner, best_ious, reaches_positive
from ..io.annotations import Annotations, changed, resized
from ..io.options import SizeAssumed
from ..jobs.batches import WITHOUT_THRESHOLD, Matcher
from ..priors.prior_set import PriorSet, in_pixels, resize_for

# Faults of the annotations themselves, which no choice of priors can mend.

# In pixels. Rounding, and counting from 1, put sound boxes this far past the border.
_TOLERANCE = 1.0
_WEIGHTS = np.sqrt([2, 3, 5, 7])
_FILES_LISTED, _FILES_NAMED = 10, 3


class Flaw(TypedDict):
    boxes: int
    images: int
    files: list[str]


def outside(data: Annotations) -> Flaw:
    """Boxes that lie partly or wholly outside their image."""
    x1, y1, x2, y2 = data.boxes.T
    height, width = (np.repeat(side + _TOLERANCE, data.counts) for side in data.image_sizes.T)
    beyond = (x1 < -_TOLERANCE) | (y1 < -_TOLERANCE) | (x2 > width) | (y2 > height)
    return _flaw(data, _images(data)[beyond])


def duplicates(data: Annotations) -> Flaw:
    """Boxes with the corners of an earlier one in their image, whatever their classes."""
    # Sorting whole rows is slow, so only those with another's checksum are compared.
    images = _images(data)
    checksums = sum(map(np.multiply, data.boxes.T, _WEIGHTS), images.astype(float))
    ordered = np.sort(checksums)
    suspects = np.isin(checksums, ordered[1:][ordered[1:] == ordered[:-1]])
    table = np.column_stack([data.boxes[suspects], images[suspects]])
    table = table[np.lexsort(table.T)]
    return _flaw(data, table[1:][(table[1:] == table[:-1]).all(axis=1), 4].astype(np.int64))


def _images(data: Annotations) -> NumPyArray:
    return np.repeat(np.arange(len(data.counts)), data.counts)


def _flaw(data: Annotations, image_of_each_box: NumPyArray) -> Flaw:
    images = np.unique(image_of_each_box)
    files = [_file(data.image_names[i], str(data.image_ids[i])) for i in images[:_FILES_LISTED]]
    return {"boxes": len(image_of_each_box), "images": len(images), "files": files}


def _file(name: str, key: str) -> str:
    """With the id, where the name does not lead to it: for VOC and YOLO that is the label file."""
    return (
        name if PurePath(name).stem == PurePath(key).name or name == key else f"{name} (id {key})"
    )


def sentences(beyond: Flaw, repeated: Flaw) -> list[str]:
    kinds = (
        (
            beyond,
            "box lies partly or wholly outside its image",
            "boxes lie partly or wholly outside their image",
        ),
        (repeated, "box is a duplicate of another", "boxes are duplicates of others"),
    )
    return [
        f"{flaw['boxes']:,} {one if flaw['boxes'] == 1 else many}, in {_places(flaw)}."
        for flaw, one, many in kinds
        if flaw["boxes"]
    ]


def _places(flaw: Flaw) -> str:
    more = flaw["images"] - _FILES_NAMED
    return ", ".join(flaw["files"][:_FILES_NAMED]) + f" and {more:,} more" * (more > 0)


# How well a set of priors covers a data set's boxes, box by box and in groups.

OUTCOMES: Final = ("reached", "rescued", "unmatched")
IOU_BINS = 20
# Of the root of a box's area, in its own image. 32 and 96 are COCO's small, medium and large.
SIZE_EDGES = (16, 32, 96, 256)
_SIZE_NAMES = (
    f"under {SIZE_EDGES[0]} px",
    *(f"{low} to {high} px" for low, high in itertools.pairwise(SIZE_EDGES)),
    f"{SIZE_EDGES[-1]} px and over",
)
_WORST_IMAGES = 10


class Figures(TypedDict):
    boxes: int
    reached: int
    rescued: int
    unmatched: int
    median_iou: float
    mean_best_iou: float
    iou_histogram: list[int]
    positives: int
    positives_per_box: float
    positives_per_level: list[int]


class Group(Figures):
    name: str


class WorstImage(TypedDict):
    name: str
    boxes: int
    rescued: int
    unmatched: int


class Summary(Figures):
    finding: str
    images: int
    skipped: int
    skipped_by_reason: dict[str, int]
    priors: int
    rule: DataRule
    positive: float
    resize: Resize
    by_size: list[Group]
    by_class: list[Group]
    worst_images: list[WorstImage]
    outside: Flaw
    duplicates: Flaw


@dataclass(frozen=True, eq=False)
class Coverage:
    """What `coverage` found: one entry for each of the N boxes that were used.

    Attributes:
        rows: (N,). The box's row in `annotations.boxes`.
        best_iou: (N,). Its highest IoU with any prior.
        positives: (N, levels). How many priors of each level it was given.
        outcome: (N,). "reached" if it has priors and its best IoU passes the threshold,
            "rescued" if it has some all the same, "unmatched" if it has none, as when a rival
            took them.
        annotations, priors, rule, positive, resize: The arguments of `coverage`.

    >>> coverage(read_annotations("instances.json"), preset("ssd300")).positives.shape
    (3, 6)
    """

    rows: NumPyArray
    best_iou: NumPyArray
    positives: NumPyArray
    outcome: NumPyArray
    annotations: Annotations
    priors: PriorSet
    rule: DataRule
    positive: float
    _used: Annotations  # in the priors' units
    resize: Resize = "stretch"

    def summary(self) -> Summary:
        """Plain data: the figures of all boxes, `by_size`, `by_class` and `worst_images`.

        >>> summary = coverage(read_annotations("instances.json"), preset("ssd300")).summary()
        >>> [(group["name"], group["reached"], group["boxes"]) for group in summary["by_class"]]
        [('cat', 2, 2), ('dog', 0, 1)]
        """
        return summary_of(self)


def summary_of(result: Coverage, warnings: Iterable[object] = ()) -> Summary:
    """After a reader's warning that it assumed the images' sizes, the objects' are not known."""
    data, columns = result.annotations, _Columns.of(result)
    (whole,) = columns.figures(np.zeros(len(result.rows), np.int64), 1)
    by_size = []
    if not any(isinstance(warning, SizeAssumed) for warning in warnings):
        areas = (data.boxes[:, 2] - data.boxes[:, 0]) * (data.boxes[:, 3] - data.boxes[:, 1])
        by_size = columns.groups(_bins(areas, np.square(SIZE_EDGES))[result.rows], _SIZE_NAMES)
    beyond, repeated = outside(data), duplicates(data)
    threshold = None if result.rule in WITHOUT_THRESHOLD else result.positive
    finding = _finding(whole, by_size, threshold), *sentences(beyond, repeated)
    return {
        "finding": " ".join(finding),
        "images": len(data.counts),
        "skipped": sum(result._used.skipped.values()),
        "skipped_by_reason": result._used.skipped,
        "priors": len(result.priors),
        "rule": result.rule,
        "positive": result.positive,
        "resize": result.resize,
        **whole,
        "by_size": by_size,
        "by_class": columns.groups(data.labels[result.rows] - 1, data.class_names),
        "worst_images": _worst_images(result, columns.outcomes),
        "outside": beyond,
        "duplicates": repeated,
    }


class _Columns(NamedTuple):
    """Of each box, as numbers that can be counted for all groups at once."""

    ious: NumPyArray
    iou_bins: NumPyArray
    outcomes: NumPyArray
    positives: NumPyArray  # (levels, N)

    @classmethod
    def of(cls, result: Coverage) -> "_Columns":
        outcomes = (result.outcome == OUTCOMES[1]) + 2 * (result.outcome == OUTCOMES[2])
        return cls(
            result.best_iou,
            iou_bins(result.best_iou),
            outcomes,
            result.positives.T.astype(float, order="C"),
        )

    def groups(self, members: NumPyArray, names: tuple[str, ...]) -> list[Group]:
        """Those that have boxes."""
        is_used = np.bincount(members, minlength=len(names)) > 0
        figures = self.figures((np.cumsum(is_used) - 1)[members], int(is_used.sum()))
        used_names = itertools.compress(names, is_used)
        return [{"name": name, **own} for name, own in zip(used_names, figures, strict=True)]

    def figures(self, members: NumPyArray, groups: int) -> list[Figures]:
        def counted(codes: NumPyArray, kinds: int) -> list[list[int]]:
            counts = np.bincount(members * kinds + codes, minlength=groups * kinds)
            return list(counts.reshape(groups, kinds).tolist())

        outcomes, histograms = counted(self.outcomes, 3), counted(self.iou_bins, IOU_BINS)
        per_level = np.array([np.bincount(members, own, groups) for own in self.positives], int).T
        # NumPy sorts narrow integers by radix.
        order = np.argsort(members.astype(np.min_scalar_type(groups)), kind="stable")
        parts = np.split(self.ious[order], np.cumsum(list(map(sum, outcomes)), dtype=int))
        return [
            {
                "boxes": len(ious),
                "reached": outcomes[group][0],
                "rescued": outcomes[group][1],
                "unmatched": outcomes[group][2],
                "median_iou": float(np.median(ious)) if len(ious) else 0.0,
                "mean_best_iou": float(ious.mean(dtype=float)) if len(ious) else 0.0,
                "iou_histogram": histograms[group],
                "positives": int(per_level[group].sum()),
                "positives_per_box": float(per_level[group].sum() / max(len(ious), 1)),
                "positives_per_level": per_level[group].tolist(),
            }
            for group, ious in enumerate(parts[:groups])
        ]


def iou_bins(ious: NumPyArray) -> NumPyArray:
    # In the IoUs' precision, so that a box at a threshold falls on the matcher's side of it.
    return _bins(ious, (np.arange(1, IOU_BINS) / IOU_BINS).astype(ious.dtype))


def _bins(values: NumPyArray, edges: Iterable[Any]) -> NumPyArray:
    """`np.digitize`, which for a few edges takes ten times as long."""
    bins = np.zeros(len(values), np.uint8)
    for edge in edges:
        bins += values >= edge
    return bins.astype(np.int64)


def _worst_images(result: Coverage, outcomes: NumPyArray) -> list[WorstImage]:
    counts = result._used.counts
    images = np.repeat(np.arange(len(counts)), counts)
    _, rescued, unmatched = (
        np.bincount(3 * images + outcomes, minlength=3 * len(counts)).reshape(-1, 3).T
    )
    return [
        {
            "name": result.annotations.image_names[image],
            "boxes": int(counts[image]),
            "rescued": int(rescued[image]),
            "unmatched": int(unmatched[image]),
        }
        for image in np.lexsort((-rescued, -unmatched))[:_WORST_IMAGES]
        if rescued[image] or unmatched[image]
    ]


def coverage(
    annotations: Annotations,
    priors: PriorSet,
    *,
    rule: DataRule = "ssd",
    positive: float = 0.5,
    device: Device = "cpu",
    resize: Resize | None = None,
) -> Coverage:
    """Match every image, resized to the priors' image, and record how each box fared.

    Args:
        annotations: From `read_annotations`.
        priors: The priors to judge.
        rule: One of `Assigner`'s, "max-iou", "atss" or "fcos". The last two have no threshold: a
            box with a positive has "reached".
        positive: The IoU that a box should reach.
        device: Where to match.
        resize: "letterbox" keeps each image's shape, and centres it. By default images are
            resized as they were when the priors were fitted, or else stretched.

    Returns:
        Each box's best IoU, priors and outcome, on the host.

    >>> coverage(read_annotations("instances.json"), preset("ssd300")).outcome.tolist()
    ['reached', 'rescued', 'reached']
    """
    checks.instance("annotations", annotations, Annotations)
    checks.instance("priors", priors, PriorSet)
    resize = resize_for(priors, resize)
    matcher = Matcher(priors, rule, positive)
    # Its search gives the best IoUs. Only DALI's threshold is passed in another way.
    assigner = Assigner(priors, rule="dali" if rule == "dali" else "ssd", positive=positive)
    # Each box is labelled with its row, counted from 1, so that the targets tell whose they are.
    used = resized(
        changed(annotations, labels=np.arange(1, len(annotations.boxes) + 1)), priors, resize
    )
    rows, levels = used.labels - 1, len(priors.level_offsets) - 1
    level_of = np.repeat(np.arange(levels), np.diff(priors.level_offsets))
    positives = np.zeros(len(annotations.boxes) * levels, np.int64)
    with named_backend(device) as backend:
        best_iou = best_ious(assigner, backend, used.boxes)
        for batch in matcher.batches(used, backend):
            np.add.at(positives, (batch["labels"] - 1) * levels + level_of[batch["prior"]], 1)
    positives = positives.reshape(-1, levels).take(rows, axis=0)
    falls_short = ~reaches_positive(assigner, best_iou) & (rule not in WITHOUT_THRESHOLD)
    outcome = np.take(OUTCOMES, np.where(np.einsum("ij->i", positives), falls_short, 2))
    figures = rows, best_iou, positives, outcome
    return Coverage(*figures, annotations, priors, rule, float(positive), used, resize)


def box_sides(result: Coverage) -> NumPyArray:
    """Widths and heights in pixels of the priors' image."""
    boxes = in_pixels(result.priors, result._used.boxes)
    return boxes[:, 2:] - boxes[:, :2]


def percent(group: Mapping[str, Any], outcome: str) -> str:
    """Never 0% or 100% unless it is so."""
    count, boxes = group[outcome], group["boxes"]
    if count in (0, boxes):
        return "100%" if count else "0%"
    return f"{min(max(100 * count / boxes, 0.1), 99.9):.1f}%"


def _finding(whole: Figures, by_size: list[Group], positive: float | None) -> str:
    if not whole["boxes"]:
        return "There are no boxes to cover."
    goal, shares = "get a prior", f"{percent(whole, 'reached')} get one"
    if positive is not None:
        goal = f"reach IoU {positive:g}"
        shares = (
            f"{percent(whole, 'reached')} reach it, {percent(whole, 'rescued')} are only rescued"
        )
    overall = (
        f"Of all {whole['boxes']:,} boxes, {shares} and {percent(whole, 'unmatched')} get no prior."
    )
    if not by_size:
        return overall
    short = [group for group in by_size if 2 * group["reached"] < group["boxes"]]
    if not short:
        return f"At every object size, at least half of the boxes {goal}. {overall}"
    together = {name: sum(group[name] for group in short) for name in ("boxes", "reached")}
    return (
        f"Objects {_size_ranges([group['name'] for group in short])} fall short: "
        f"{percent(together, 'reached')} of them {goal}. {overall}"
    )


def _size_ranges(names: list[str]) -> str:
    """Neighbouring groups as one range."""
    ranges, edges = [], (0, *SIZE_EDGES, 0)
    for is_short, run in itertools.groupby(
        range(len(_SIZE_NAMES)), lambda i: _SIZE_NAMES[i] in names
    ):
        groups = list(run)
        low, high = edges[groups[0]], edges[groups[-1] + 1]
        if is_short and low:
            ranges.append(f"of {low} to {high} px" if high else f"of {low} px and over")
        elif is_short:
            ranges.append(f"under {high} px" if high else "of every size")
    return " and ".join(ranges)
