"""How well a set of priors covers a data set's boxes, box by box and in groups."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final, TypedDict

import numpy as np

from .._backends.choose import named_backend
from .._core.types import NumPyArray
from .._util.kinds import DataRule, Device, Resize
from ..assign.assigner import Assigner, best_ious, reaches_positive
from ..io.annotations import Annotations, resized
from ..jobs.batches import WITHOUT_THRESHOLD, Matcher
from ..priors.prior_set import PriorSet, in_pixels
from . import flaws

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
    outside: flaws.Flaw
    duplicates: flaws.Flaw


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
        data = self.annotations
        sides = data.boxes[self.rows, 2:] - data.boxes[self.rows, :2]
        sizes = np.digitize(sides.prod(axis=1), np.square(SIZE_EDGES))
        whole = self._group(np.arange(len(self.rows)))
        by_size = self._groups(sizes, _SIZE_NAMES)
        by_class = self._groups(data.labels[self.rows] - 1, data.class_names)
        outside, duplicates = flaws.outside(data), flaws.duplicates(data)
        threshold = None if self.rule in WITHOUT_THRESHOLD else self.positive
        finding = _finding(whole, by_size, threshold), *flaws.sentences(outside, duplicates)
        return {
            "finding": " ".join(finding),
            "images": len(data.counts),
            "skipped": sum(self._used.skipped.values()),
            "skipped_by_reason": self._used.skipped,
            "priors": len(self.priors),
            "rule": self.rule,
            "positive": self.positive,
            "resize": self.resize,
            **whole,
            "by_size": by_size,
            "by_class": by_class,
            "worst_images": self._worst_images(),
            "outside": outside,
            "duplicates": duplicates,
        }

    def _groups(self, members: NumPyArray, names: tuple[str, ...]) -> list[Group]:
        order = np.argsort(members, kind="stable")
        parts = np.split(order, np.searchsorted(members[order], range(1, len(names))))
        return [
            {"name": name, **self._group(part)}
            for name, part in zip(names, parts, strict=False)
            if len(part)
        ]

    def _group(self, members: NumPyArray) -> Figures:
        ious, per_level = self.best_iou[members], self.positives[members].sum(axis=0)
        reached, rescued, unmatched = (int((self.outcome[members] == o).sum()) for o in OUTCOMES)
        return {
            "boxes": len(members),
            "reached": reached,
            "rescued": rescued,
            "unmatched": unmatched,
            "median_iou": float(np.median(ious)) if len(ious) else 0.0,
            "mean_best_iou": float(ious.mean(dtype=float)) if len(ious) else 0.0,
            "iou_histogram": iou_histogram(ious),
            "positives": int(per_level.sum()),
            "positives_per_box": float(per_level.sum() / max(len(members), 1)),
            "positives_per_level": per_level.tolist(),
        }

    def _worst_images(self) -> list[WorstImage]:
        counts = self._used.counts
        images = np.repeat(np.arange(len(counts)), counts)
        rescued, unmatched = (
            np.bincount(images[self.outcome == name], minlength=len(counts))
            for name in OUTCOMES[1:]
        )
        return [
            {
                "name": self.annotations.image_names[image],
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
    resize: Resize = "stretch",
) -> Coverage:
    """Match every image, resized to the priors' image, and record how each box fared.

    Args:
        annotations: From `read_annotations`.
        priors: The priors to judge.
        rule: One of `Assigner`'s, "max-iou", "atss" or "fcos". The last two have no threshold: a
            box with a positive has "reached".
        positive: The IoU that a box should reach.
        device: Where to match.
        resize: "letterbox" keeps each image's shape, and centres it.

    Returns:
        Each box's best IoU, priors and outcome, on the host.

    >>> coverage(read_annotations("instances.json"), preset("ssd300")).outcome.tolist()
    ['reached', 'rescued', 'reached']
    """
    for name, value, kind in (
        ("annotations", annotations, Annotations),
        ("priors", priors, PriorSet),
    ):
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be of type {kind.__name__}; got {type(value).__name__}")
    matcher = Matcher(priors, rule, positive)
    # Its search gives the best IoUs. Only DALI's threshold is passed in another way.
    assigner = Assigner(priors, rule="dali" if rule == "dali" else "ssd", positive=positive)
    # Each box is labelled with its row, counted from 1, so that the targets tell whose they are.
    numbered = replace(annotations, labels=np.arange(1, len(annotations.boxes) + 1))
    used = resized(numbered, priors, resize)
    positives = np.zeros((len(annotations.boxes), len(priors.level_offsets) - 1), np.int64)
    with named_backend(device) as backend:
        best_iou = best_ious(assigner, backend, used.boxes)
        for _, batch, _ in matcher.batches(used, backend):
            levels = np.searchsorted(priors.level_offsets, batch.prior, side="right") - 1
            np.add.at(positives, (batch.labels - 1, levels), 1)
    rows = used.labels - 1
    reached, rescued, unmatched = OUTCOMES
    has_no_prior, falls_short = ~positives[rows].any(axis=1), ~reaches_positive(assigner, best_iou)
    falls_short &= rule not in WITHOUT_THRESHOLD
    outcome = np.select([has_no_prior, falls_short], [unmatched, rescued], reached)
    figures = rows, best_iou, positives[rows], outcome
    return Coverage(*figures, annotations, priors, rule, float(positive), used, resize)


def iou_histogram(ious: NumPyArray) -> list[int]:
    # In the IoUs' precision, so that a box at a threshold falls on the matcher's side of it.
    edges = (np.arange(1, IOU_BINS) / IOU_BINS).astype(ious.dtype)
    return list(map(int, np.bincount(np.digitize(ious, edges), minlength=IOU_BINS)))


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
