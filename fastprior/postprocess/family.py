"""What describes a family of detectors: its priors, its outputs, and how they become detections."""

import math
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from .._core.postprocess.records import MOST_LABELS
from .._core.types import FLOAT32
from .._inputs.arrays import checked_threshold
from .._util import checks
from .._util.kinds import Numbers, Size
from ..priors.generators import YOLOV5_ANCHORS, anchor_by_anchor, at_strides, checked_strides
from ..priors.presets import PresetName, preset, preset_names
from ..priors.prior_set import PriorSet
from .letterbox import Clip, Resize

Column: TypeAlias = Literal[
    "box", "objectness", "scores", "label", "points", "angle", "coefficients", "prototypes", "image"
]
Axes: TypeAlias = Literal["BNC", "BCN", "BCHW"]
# These three are in the order of their numbers in _core/postprocess/records.py.
BoxCoding: TypeAlias = Literal[
    "xyxy", "cxcywh", "offsets", "deltas", "distances", "yolov5", "yolov5-sigmoid"
]
Scope: TypeAlias = Literal["image", "level", "class"]
Overlap: TypeAlias = Literal["plain", "plus-one", "whole"]
Anchors: TypeAlias = Sequence[Sequence[Sequence[float]]]

P6_STRIDES = (8, 16, 32, 64)
_YOLOV5_P6_ANCHORS = (
    ((19, 27), (44, 40), (38, 94)),
    ((96, 68), (86, 152), (180, 137)),
    ((140, 301), (303, 264), (238, 542)),
    ((436, 615), (739, 380), (925, 792)),
)


@dataclass(frozen=True)
class Output:
    """One output of a network, or one for each level.

    Args:
        columns: What it holds for a prior, in order. Beside a "label" there is one score.
            "prototypes" stand alone, as one "BCHW" array. Rows that start with the number of
            their "image" are those of a whole batch, without its axis.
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
        priors: A preset's name or a PriorSet. Decoded boxes need none. Or give:
        strides: One for each level of a grid of squares, a stride wide.
        offset: The squares are centred on (index + offset) * stride.
        per_cell: How many each cell has: one number, or one for each level.
        anchors: (levels, A, 2) widths and heights in place of the squares, in YOLOv5's order.
            With the strides of its P6 models, YOLOv5's usual anchors become those models'.
        variances: Factors of the four numbers; the first two are the points' too. By default the
            priors' own.
        y_first: Whether y comes before x, and height before width.
        bins: Above 1, each of the four numbers is the mean of a softmax over so many outputs.
        log_sides: The range that "deltas" holds its log sides to.
        points: Landmarks for each prior.
        classes: Without the background. By default the shapes tell.
        background: Whether the first score is the background's, and left out. Or "last".
        logits: Whether scores and objectness still need the sigmoid.
        root: Whether a score is the square root of class x objectness, each held to [0, 1].
        score_threshold: A candidate's score is above it.
        inclusive: Whether one that equals it passes too.
        multi_label: Whether a prior is a candidate for every class, not only for its best.
        top_k: The most candidates that go into suppression (without priors, as many as rows),
        top_k_of: in each image, level or class.
        iou_threshold: A kept box suppresses those whose IoU with it is above this. With None,
            nothing is suppressed. Boxes with an angle go by ProbIoU, and by any better box.
        agnostic: Whether boxes of different classes suppress each other.
        weighted: Whether a kept box becomes the mean of all that it suppresses, by their scores.
        overlap: "plus-one" adds a pixel of the photo to each side; "whole" cuts x, y, width and
            height to integers.
        class_shift: IoU is taken after adding class x this to each corner, with its rounding.
        max_detections: For each image.
        resize: How a photo was fitted to the input.
        clip: Boxes are held to the photo "before" suppression, or "after" it if there is a photo.
        clip_points: Whether points are held to it too.
        visibility: Whether a third number follows each point's two.
        prototypes: How many a mask is made of, and
        prototype_stride: the input's pixels to one of theirs.
        softmax: Whether the scores, with the background's, are logits that need a softmax.
        normalized: Whether decoded boxes are fractions of the input. Points may be either.
        dynamic: True if each call has to give the input's size, and False if it cannot change.
        coarsest_stride: The network's. Any `strides` that are left out double up to it.
        keep_classes: The labels that are wanted. By default all.
        class_names: One for each label.
        output_names: For outputs that come as a sequence.
        channels_last: Whether maps and prototypes are (B, H, W, C). By default the shapes tell.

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
    background: bool | Literal["last"] = False
    logits: bool = False
    root: bool = False
    score_threshold: float = 0.25
    inclusive: bool = False
    multi_label: bool = False
    top_k: int | None = None
    top_k_of: Scope = "image"
    iou_threshold: float | None = 0.5
    agnostic: bool = False
    weighted: bool = False
    overlap: Overlap = "plain"
    class_shift: float = 0.0
    max_detections: int | None = None
    resize: Resize = "stretch"
    clip: Clip = "never"
    clip_points: bool = False
    visibility: bool = False
    prototypes: int = 0
    prototype_stride: int = 4
    softmax: bool = False
    normalized: bool = False
    dynamic: bool | None = None
    coarsest_stride: int | None = None
    keep_classes: Sequence[int] | None = None
    class_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    channels_last: bool | None = None

    def __post_init__(self) -> None:
        own = vars(self)
        if checks.is_list(self.classes):
            raise TypeError("classes is their number; to keep only some, pass keep_classes")
        for name, options in _CHOICES.items():
            checks.choice(name, own[name], get_args(options))
        for name in _FLAGS:
            own[name] = checks.flag(name, own[name])
        for name, check in _OPTIONAL.items():
            own[name] = None if own[name] is None else check(name, own[name])
        if not (isinstance(self.background, str) and self.background == "last"):
            own["background"] = checks.flag("background", self.background)
        own.update(
            image_size=checks.size("image_size", self.image_size),
            offset=checks.finite("offset", self.offset),
            variances=None if self.variances is None else checks.four_variances(self.variances),
            bins=checks.count("bins", self.bins),
            log_sides=checks.floats("log_sides", self.log_sides),
            points=checks.count("points", self.points, least=0),
            prototypes=checks.count("prototypes", self.prototypes, least=0),
            prototype_stride=checks.count("prototype_stride", self.prototype_stride),
            score_threshold=checks.number("score_threshold", self.score_threshold),
            class_shift=checks.finite("class_shift", self.class_shift),
        )
        if not 0 <= self.score_threshold <= 1:
            raise ValueError(f"score_threshold must be from 0 to 1; got {self.score_threshold}")
        if len(self.log_sides) != 2 or not self.log_sides[0] <= self.log_sides[1]:
            raise ValueError(f"log_sides must be (least, most); got {self.log_sides}")
        own.update(outputs=_checked_outputs(self), **_checked_grid(self))
        _refuse_conflicts(self)


def has_column(family: Family, column: Column) -> bool:
    return any(column in output.columns for output in family.outputs)


def is_decoded(family: Family) -> bool:
    """Whether its boxes need no priors."""
    return family.coding in ("xyxy", "cxcywh") and family.bins == 1


def has_priors(family: Family) -> bool:
    on_a_grid = family.coarsest_stride is not None and not has_column(family, "label")
    return on_a_grid or family.priors is not None or family.strides is not None


def priors_of(family: Family, image_size: tuple[int, int], rows: int = 1) -> PriorSet:
    """A family that states none gets one for each of so many rows: the whole input."""
    if isinstance(family.priors, PriorSet):
        if family.priors.image_size != image_size:
            raise ValueError(
                f"image_size is {image_size}, but the priors are for {family.priors.image_size}"
            )
        return family.priors
    if family.priors is not None:
        return preset(family.priors, image_size)
    if family.strides is None:
        boxes = np.broadcast_to(np.array([0, 0, *image_size[::-1]], FLOAT32), (rows, 4))
        return PriorSet(boxes, image_size=image_size, normalized=False, variances=1)
    strides, counts = list(family.strides), checks.floats("per_cell", family.per_cell)
    if family.anchors is not None:
        return anchor_by_anchor(strides, family.anchors, image_size=image_size)
    counts *= len(strides) // len(counts)
    sides = [[(step, step)] * int(count) for step, count in zip(strides, counts, strict=True)]
    if family.resize == "none":  # The photo is padded to whole cells of the coarsest level.
        height, width = (side + -side % max(strides) for side in image_size)
        image_size = height, width
    return at_strides(image_size, strides, sides, family.offset)


def with_each_strides(family: Family) -> Iterator[Family]:
    """The family; or if it knows only its coarsest stride, one for each possible finest."""
    if family.strides is not None or family.priors is not None or not has_priors(family):
        yield family
        return
    strides = [checks.count("coarsest_stride", family.coarsest_stride)]
    while strides[0] % 4 == 0:
        strides.insert(0, strides[0] // 2)
    for first in sorted(range(len(strides)), key=lambda i: strides[i] != 8):  # The usual first.
        yield replace(family, strides=strides[first:])


def scales_of(family: Family, priors: PriorSet) -> tuple[float, ...]:
    """The factors that take a box's four numbers to the priors' units."""
    variances = checks.four_variances(family.variances or priors.variances)
    units = priors.image_size[::-1] * 2 if family.normalized and not priors.normalized else (1,) * 4
    return tuple(variance * unit for variance, unit in zip(variances, units, strict=True))


def _labels(name: str, values: Any) -> tuple[int, ...]:
    if not hasattr(values, "__len__") and checks.is_list(values):
        raise TypeError(f"{name} must be a list of labels; got {type(values).__name__}")
    labels = tuple(checks.count(name, value, least=0) for value in checks.floats(name, values))
    if max(labels, default=0) >= MOST_LABELS:
        raise ValueError(f"{name} must be below {MOST_LABELS:,}; got {max(labels):,}")
    return labels


def _names(name: str, values: Any) -> tuple[str, ...]:
    """From a list, or from a dict whose keys count from 0."""
    if isinstance(values, Mapping):
        by_number = {str(key): value for key, value in values.items()}
        values = [by_number.get(str(i)) for i in range(len(values))]
    names = tuple(values) if checks.is_list(values) else ()
    if not names or not all(isinstance(entry, str) for entry in names):
        raise TypeError(f"{name} must have a string for 0, 1 and so on; got {reprlib.repr(values)}")
    return names


_MOST_PER_CELL = 1024
_CHOICES = {
    "coding": BoxCoding, "top_k_of": Scope, "overlap": Overlap, "resize": Resize, "clip": Clip
}  # fmt: skip
_FLAGS = (
    "y_first", "logits", "root", "inclusive", "multi_label", "agnostic", "weighted", "clip_points",
    "visibility", "softmax", "normalized",
)  # fmt: skip
_OPTIONAL: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(["classes", "top_k", "max_detections", "coarsest_stride"], checks.count),
    **dict.fromkeys(["dynamic", "channels_last"], checks.flag),
    "iou_threshold": checked_threshold,
    "keep_classes": _labels,
    "class_names": _names,
    "output_names": _names,
}


def _checked_outputs(family: Family) -> tuple[Output, ...]:
    outputs = tuple(family.outputs) if checks.is_list(family.outputs) else (None,)
    columns: list[str] = []
    for output in outputs:
        if not isinstance(output, Output):
            raise TypeError(f"outputs must be a list of Output; got {family.outputs!r}")
        if "prototypes" in output.columns and output != Output(["prototypes"], "BCHW"):
            raise ValueError('prototypes must be an output of their own, with the axes "BCHW"')
        columns += output.columns
    needed = ["box", "scores", *["points"] * bool(family.points)]
    needed += ["coefficients", "prototypes"] * bool(family.prototypes)
    optional = {"objectness", "label", "angle", "image"} & {*columns}
    if sorted(columns) != sorted([*needed, *optional]):
        raise ValueError(
            f"with points={family.points} and prototypes={family.prototypes}, outputs must hold "
            f"{', '.join(needed)} and perhaps objectness, label, angle or image, each once; got "
            f"{', '.join(columns)}"
        )
    if len({"points", "angle", "coefficients"} & {*columns}) > 1:
        raise ValueError("a family has at most one of points, an angle and masks")
    return outputs  # type: ignore[return-value]


def _refuse_conflicts(family: Family) -> None:
    suppresses, has_label = family.iou_threshold is not None, has_column(family, "label")
    is_plain = family.coding == "cxcywh" and family.bins == 1 and family.overlap == "plain"
    is_plain &= not (family.y_first or family.weighted) and family.clip == "never"
    other_scores = family.logits or family.root or has_label or has_column(family, "objectness")
    first, *rest = family.outputs
    conflicts = {
        "this family suppresses nothing, so agnostic and weighted need an iou_threshold": (
            not suppresses and (family.agnostic or family.weighted)
        ),
        "to suppress rows with a label, give the number of classes, or agnostic=True": (
            suppresses and has_label and not (family.classes or family.agnostic)
        ),
        "rows with a label have no background, and no top_k for each class": (
            has_label and (family.background or family.top_k_of == "class")
        ),
        f"rows with a label have at most {MOST_LABELS:,} classes": (
            has_label and (family.classes or 0) > MOST_LABELS
        ),
        'boxes with an angle are "cxcywh", without bins, y_first, overlap, weighted or clip': (
            has_column(family, "angle") and not is_plain
        ),
        "scores that need a softmax go without logits, root, objectness and labels": (
            family.softmax and other_scores
        ),
        '"image" is the first column of a family\'s only output, which has a label too': (
            has_column(family, "image")
            and not (has_label and first.columns[0] == "image" and first.axes == "BNC" and not rest)
        ),
        'normalized and coarsest_stride are for "xyxy" and "cxcywh" without bins': (
            (family.normalized or family.coarsest_stride) and not is_decoded(family)
        ),
    }
    for message, applies in conflicts.items():
        if applies:
            raise ValueError(message)


def _checked_grid(family: Family) -> dict[str, Any]:
    if family.priors is not None:
        if not isinstance(family.priors, PriorSet):
            checks.choice("priors", family.priors, preset_names())
        if family.strides is not None or family.anchors is not None:
            raise ValueError("this family has priors, so it takes neither strides nor anchors")
        return {}
    if family.strides is None:
        flat = all(not out.per_level or "prototypes" in out.columns for out in family.outputs)
        if not (is_decoded(family) and flat and family.anchors is None):
            raise ValueError("a family needs priors or strides, unless its rows are decoded boxes")
        return {}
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
    if anchors == YOLOV5_ANCHORS and strides == P6_STRIDES:
        anchors = _YOLOV5_P6_ANCHORS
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
