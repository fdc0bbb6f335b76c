"""What describes a family of detectors: its priors, its outputs, and how they become detections."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, get_args

from .._inputs.thresholds import checked_threshold
from .._util import checks
from .._util.kinds import Numbers, Size
from ..priors.anchors import anchor_by_anchor, at_strides
from ..priors.points import checked_strides
from ..priors.presets import PresetName, preset, preset_names
from ..priors.prior_set import PriorSet
from .letterbox import Resize

Column: TypeAlias = Literal["box", "objectness", "scores", "points"]
Axes: TypeAlias = Literal["BNC", "BCN", "BCHW"]
# These three are in the order of their numbers in _core/postprocess/records.py.
BoxCoding: TypeAlias = Literal[
    "xyxy", "cxcywh", "offsets", "deltas", "distances", "yolov5", "yolov5-sigmoid"
]
Scope: TypeAlias = Literal["image", "level", "class"]
Overlap: TypeAlias = Literal["plain", "plus-one", "whole"]
Clip: TypeAlias = Literal["never", "before", "after"]
Anchors: TypeAlias = Sequence[Sequence[Sequence[float]]]


@dataclass(frozen=True)
class Output:
    """One output of a network, or one for each level.

    Args:
        columns: What it holds for a prior, in order.
        axes: B is the batch, N the priors, C the columns. "BCHW" is a map for each level.
        per_level: Whether each level has an array of its own. Maps always do.

    >>> Output(("box", "scores"), "BCN").per_level
    False
    """

    columns: Sequence[Column]
    axes: Axes = "BNC"
    per_level: bool = False

    def __post_init__(self) -> None:
        names = self.columns if checks.is_list(self.columns) else [self.columns]
        axes = checks.choice("axes", self.axes, get_args(Axes))
        vars(self).update(
            columns=tuple(checks.choice("columns", name, get_args(Column)) for name in names),
            per_level=checks.flag("per_level", self.per_level) or axes == "BCHW",
        )


@dataclass(frozen=True)
class Family:
    """All that a `Postprocessor` knows of a kind of model. docs/postprocessors.md has the formulas.

    Args:
        outputs: Between them one box, one set of scores, and at most one of each other column.
        coding: How a prior and four numbers make a box.
        image_size: The input's, unless the Postprocessor is given another.
        priors: A preset's name or a PriorSet. Or leave it out, and give:
        strides: One for each level of a grid of squares, a stride wide.
        offset: The squares are centred on (index + offset) * stride.
        per_cell: How many each cell has: one number, or one for each level.
        anchors: (levels, A, 2) widths and heights in place of the squares, in YOLOv5's order.
        variances: Factors of the four numbers; the first two are the points' too. By default the
            priors' own.
        y_first: Whether y comes before x, and height before width.
        bins: Above 1, each of the four numbers is the mean of a softmax over so many outputs.
        log_sides: The range that "deltas" holds its log sides to.
        points: Landmarks for each prior.
        classes: Without the background. By default the shapes tell.
        background: Whether the first score is the background's, and left out.
        logits: Whether scores and objectness still need the sigmoid.
        root: Whether a score is the square root of class x objectness, each held to [0, 1].
        score_threshold: A candidate's score is above it.
        inclusive: Whether one that equals it passes too.
        multi_label: Whether a prior is a candidate for every class, not only for its best.
        top_k: The most candidates that go into suppression,
        top_k_of: in each image, level or class.
        iou_threshold: A kept box suppresses those whose IoU with it is above this.
        agnostic: Whether boxes of different classes suppress each other.
        weighted: Whether a kept box becomes the mean of all that it suppresses, by their scores.
        overlap: "plus-one" adds a pixel of the photo to each side; "whole" cuts x, y, width and
            height to integers.
        class_shift: IoU is taken after adding class x this to each corner, with its rounding.
        max_detections: For each image.
        resize: How a photo was fitted to the input.
        clip: Boxes are held to the photo "before" suppression, or "after" it if there is a photo.

    >>> mine = Family([Output(("box", "scores"))], "distances", 320, strides=(8, 16, 32))
    >>> len(Postprocessor(mine).priors)
    2100
    """

    outputs: Sequence[Output]
    coding: BoxCoding
    image_size: Size
    _: KW_ONLY
    priors: PresetName | PriorSet | None = None
    strides: Sequence[int] | None = None
    offset: float = 0.5
    per_cell: int | Sequence[int] = 1
    anchors: Anchors | None = None
    variances: Numbers | None = None
    y_first: bool = False
    bins: int = 1
    log_sides: tuple[float, float] = (-math.inf, math.inf)
    points: int = 0
    classes: int | None = None
    background: bool = False
    logits: bool = False
    root: bool = False
    score_threshold: float = 0.25
    inclusive: bool = False
    multi_label: bool = False
    top_k: int | None = None
    top_k_of: Scope = "image"
    iou_threshold: float = 0.5
    agnostic: bool = False
    weighted: bool = False
    overlap: Overlap = "plain"
    class_shift: float = 0.0
    max_detections: int | None = None
    resize: Resize = "stretch"
    clip: Clip = "never"

    def __post_init__(self) -> None:
        own = vars(self)
        for name, options in _CHOICES.items():
            checks.choice(name, own[name], get_args(options))
        for name in _FLAGS:
            own[name] = checks.flag(name, own[name])
        for name in ("classes", "top_k", "max_detections"):
            own[name] = None if own[name] is None else checks.count(name, own[name])
        own.update(
            image_size=checks.size("image_size", self.image_size),
            offset=checks.finite("offset", self.offset),
            variances=None if self.variances is None else checks.four_variances(self.variances),
            bins=checks.count("bins", self.bins),
            log_sides=checks.floats("log_sides", self.log_sides),
            points=checks.count("points", self.points, least=0),
            score_threshold=checks.number("score_threshold", self.score_threshold),
            iou_threshold=checked_threshold("iou_threshold", self.iou_threshold),
            class_shift=checks.finite("class_shift", self.class_shift),
        )
        if not 0 <= self.score_threshold <= 1:
            raise ValueError(f"score_threshold must be from 0 to 1; got {self.score_threshold}")
        if len(self.log_sides) != 2 or not self.log_sides[0] <= self.log_sides[1]:
            raise ValueError(f"log_sides must be (least, most); got {self.log_sides}")
        own.update(outputs=_checked_outputs(self), **_checked_grid(self))


_MOST_PER_CELL = 1024
_CHOICES = {
    "coding": BoxCoding, "top_k_of": Scope, "overlap": Overlap, "resize": Resize, "clip": Clip
}  # fmt: skip
_FLAGS = (
    "y_first", "background", "logits", "root", "inclusive", "multi_label", "agnostic", "weighted"
)  # fmt: skip


def _checked_outputs(family: Family) -> tuple[Output, ...]:
    outputs = tuple(family.outputs) if checks.is_list(family.outputs) else (None,)
    columns: list[str] = []
    for output in outputs:
        if not isinstance(output, Output):
            raise TypeError(f"outputs must be a list of Output; got {family.outputs!r}")
        columns += output.columns
    needed = ["box", "scores", *["points"] * bool(family.points)]
    if sorted(columns) not in (sorted(needed), sorted([*needed, "objectness"])):
        raise ValueError(
            f"with points={family.points}, outputs must hold {', '.join(needed)} and perhaps "
            f"objectness, each once; got {', '.join(columns)}"
        )
    return outputs  # type: ignore[return-value]


def _checked_grid(family: Family) -> dict[str, Any]:
    if family.priors is not None:
        if not isinstance(family.priors, PriorSet):
            checks.choice("priors", family.priors, preset_names())
        if family.strides is not None or family.anchors is not None:
            raise ValueError("this family has priors, so it takes neither strides nor anchors")
        return {}
    if family.strides is None:
        raise ValueError("a family needs priors or strides")
    strides = checked_strides(family.strides)
    counts = tuple(checks.count("per_cell", n) for n in checks.floats("per_cell", family.per_cell))
    if max(counts, default=0) > _MOST_PER_CELL:
        raise ValueError(f"per_cell must be at most {_MOST_PER_CELL:,}; got {max(counts):,}")
    if len(counts) not in (1, len(strides)):
        raise ValueError(f"per_cell has {len(counts)} levels, but strides has {len(strides)}")
    if family.anchors is None:
        return {"strides": strides, "per_cell": counts}
    if family.coding in ("offsets", "distances"):
        raise ValueError(f"the coding {family.coding!r} takes no anchors")
    levels = family.anchors if checks.is_list(family.anchors) else ()
    anchors = tuple(map(_width_height_pairs, levels))
    if len(anchors) != len(strides):
        raise ValueError(f"anchors has {len(anchors)} levels, but strides has {len(strides)}")
    return {"strides": strides, "per_cell": counts, "anchors": anchors}


def _width_height_pairs(level: Any) -> tuple[tuple[float, ...], ...]:
    """From pairs, or from the flat list of YOLOv5's configuration files."""
    parts = level if checks.is_list(level) else ()
    sides = [side for part in parts for side in checks.positive("anchors", part)]
    if not sides or len(sides) % 2:
        raise ValueError(f"anchors must give each level (width, height) pairs; got {level!r}")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


def priors_of(family: Family, image_size: tuple[int, int]) -> PriorSet:
    if isinstance(family.priors, PriorSet):
        if family.priors.image_size != image_size:
            raise ValueError(
                f"image_size is {image_size}, but the priors are for {family.priors.image_size}"
            )
        return family.priors
    if family.priors is not None:
        return preset(family.priors, image_size)
    strides, counts = list(family.strides or ()), checks.floats("per_cell", family.per_cell)
    if family.anchors is not None:
        return anchor_by_anchor(strides, family.anchors, image_size=image_size)
    counts *= len(strides) // len(counts)
    sides = [[(step, step)] * int(count) for step, count in zip(strides, counts, strict=True)]
    if family.resize == "none":  # The photo is padded to whole cells of the coarsest level.
        height, width = (side + -side % max(strides) for side in image_size)
        image_size = height, width
    return at_strides(image_size, strides, sides, family.offset)


def sizes_with_as_many_priors(family: Family, count: int) -> list[tuple[int, int]]:
    """Of a family with strides: those in whole cells of its coarsest level, the squarest first.

    None is more than 32 times as long as it is wide: no one exports those.
    """
    unit = max(family.strides or ())
    cells, rest = divmod(count, len(priors_of(family, (unit, unit))))
    rows = [n for n in range(math.isqrt(cells), 0, -1) if cells % n == 0 and 32 * n * n >= cells]
    sizes = [(n * unit, cells // n * unit) for n in ([] if rest else rows)]
    return list(dict.fromkeys(size[::step] for size in sizes for step in (1, -1)))  # type: ignore[misc]
