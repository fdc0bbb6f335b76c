"""Refuses outputs whose shapes fit a family, but whose values show that they are something else.

Each check looks at a sample of one image's priors, and gives the cause and the cure, or None.
They rest on two facts: nearly all priors are background, and a decoded box lies near its cell.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.postprocess.records import MOST_LABELS
from .._core.postprocess.signature import LARGE, REACH
from .._core.score_range import MOST_PROBABILITY, SLACK, SMALL, sample_index
from .._core.types import NumPyArray
from ..priors.prior_set import PriorSet
from .family import Family, has_priors, is_decoded
from .grids import priors_of, scales_of, sizes_with_as_many_priors
from .layouts import Match, read_rows

_ROWS = 1024
_PARTS = "box", "scores", "objectness", "label", "angle", "points"
_ENOUGH, _MANY = 32, 256  # rows, before anything is said about most of them
_MASK_COEFFICIENTS = 32
_MOST = 0.75  # of the rows
_BACKGROUND_LOGIT = -1.5  # A background prior's logits lie below it.
_LOGIT_GAP = 2.5  # Columns whose medians differ by more hold different things.
_CORRELATED = 0.8  # A decoded coordinate follows its cell's so closely.
_CONTRAST = 100  # No class is so much likelier than another at half of the priors.
_MOST_CLASSES = 8  # that one object can be of


class Sample(NamedTuple):
    """Rows that are finite and not all 0."""

    family: Family
    priors: PriorSet
    prior: NumPyArray  # of each row
    box: NumPyArray  # as given: 4 x bins columns
    scores: NumPyArray  # with the background's column, if there is one
    objectness: NumPyArray  # one column, or none
    labels: NumPyArray  # likewise
    angles: NumPyArray  # likewise
    points: NumPyArray  # as given
    match: Match


def refuse_implausible(
    name: str, found: Match, arrays: list[NumPyArray], image: int, best_prior: int
) -> None:
    """`arrays` are the outputs, on the host."""
    index = np.unique(np.append(sample_index(np.arange(_ROWS), 1, len(found.priors)), best_prior))
    columns = read_rows(found, arrays, image, index)
    parts = [columns.get(part, np.empty((len(index), 0))) for part in _PARTS]
    values = np.hstack(parts)
    used = np.isfinite(values).all(axis=1) & (values != 0).any(axis=1)
    box, scores, objectness, labels, angles, points = (part[used] for part in parts)
    sample = Sample(
        found.family,
        found.priors,
        index[used],
        box,
        scores,
        objectness,
        labels,
        angles,
        points,
        found,
    )
    for check in _CHECKS if used.any() else ():
        if complaint := check(sample):
            raise ValueError(f"these are not the outputs of {name}: {complaint}")


def _are_probabilities(values: NumPyArray) -> NumPyArray:
    return (values >= -SLACK) & (values <= MOST_PROBABILITY)


def _scaled_boxes(sample: Sample) -> NumPyArray:
    """x first, and times the variances."""
    box = sample.box[:, [1, 0, 3, 2]] if sample.family.y_first else sample.box
    scaled: NumPyArray = box * np.array(scales_of(sample.family, sample.priors))
    return scaled


def _centres(corners: NumPyArray) -> NumPyArray:
    centres: NumPyArray = (corners[:, :2] + corners[:, 2:]) / 2
    return centres


def _swapped(sample: Sample) -> str | None:
    def look_like_scores(values: NumPyArray) -> bool:
        if sample.family.normalized and (sample.family.logits or sample.family.softmax):
            return not _are_probabilities(values).all()  # The boxes are fractions.
        if sample.family.logits or sample.family.softmax:
            return bool(np.median(values) < _BACKGROUND_LOGIT)
        return bool(_are_probabilities(values).all())

    if (
        sample.match.is_a_guess
        and look_like_scores(sample.box)
        and not look_like_scores(sample.scores)
    ):
        return (
            "boxes and scores have the same shape, and their values look swapped. "
            'Pass them under their names, as {"boxes": ..., "scores": ...}'
        )
    return None


def _plain_distances(sample: Sample) -> str | None:
    """Four distances and 80 classes are as many columns as 16 bins and 20 classes."""
    bins = sample.family.bins
    if bins < 4 or sample.family.classes:
        return None
    first_bins = np.median(sample.box.reshape(-1, 4, bins)[:, :, :4], axis=(0, 2))
    rest, classes = np.median(sample.box[:, 4:]), np.median(sample.scores)
    if first_bins[0] - first_bins[1:].max() > _LOGIT_GAP and abs(rest - classes) < _LOGIT_GAP / 2:
        return (
            f"they look like four plain distances and {4 * bins - 4 + sample.scores.shape[1]} "
            "classes, as YOLO26 gives. Use yolo26-raw, which has bins=1"
        )
    return None


def _no_probabilities(sample: Sample) -> str | None:
    family, values = sample.family, np.hstack([sample.objectness, sample.scores])
    # Under `root` scores are held to [0, 1], so they may stray a little.
    outside = abs(values - 0.5) > 2 if family.root else ~_are_probabilities(values)
    if family.logits or family.softmax or not outside.any():
        return None
    wrong = np.flatnonzero(outside[:, sample.objectness.shape[1] :].any(axis=0))
    extras = sample.scores[:, wrong[0] :] if len(wrong) else sample.scores[:, :0]
    found = f"the scores run from {values.min():.4g} to {values.max():.4g}"
    if extras.shape[1] > 1 and wrong[0] > 0 and extras.max() > 4 * LARGE:
        return _extra_columns(sample, extras.shape[1], "a pose model's keypoints", "yolov8-pose")
    if extras.shape[1] == 1 < sample.scores.shape[1] and abs(extras).max() <= 2 * np.pi:
        return _extra_columns(sample, 1, "an oriented (OBB) model's angle", "yolov8-obb")
    if len(wrong) > 1 and wrong[0] > 0 and extras.shape[1] <= _MASK_COEFFICIENTS < values.shape[1]:
        return _extra_columns(
            sample, _MASK_COEFFICIENTS, "a segmentation model's mask coefficients", "yolov8-seg"
        )
    if values.min() >= 0 and values.max() > 4 * LARGE:
        return f"{found}, and must be probabilities. If they are quantised, scale them first"
    if family.background:
        return f"{found}, so they look like logits. Apply the model's softmax or sigmoid to them"
    return f"{found}, so they look like logits. Pass logits=True"


def _typical(values: NumPyArray, family: Family) -> NumPyArray:
    """Each column's median, as a probability: what it holds at the background."""
    medians: NumPyArray = np.median(values, axis=0)
    return (1 + np.tanh(medians / 2)) / 2 if family.logits else medians


def _no_classes(sample: Sample) -> str | None:
    """Every class is unlikely at the background, so a column that is likely there is no class."""
    family, count = sample.family, sample.scores.shape[1]
    if family.classes or count < 2 or len(sample.scores) < _MANY:
        return None
    if not any({"box", "scores"} <= {*output.columns} for output in family.outputs):
        return None  # Other columns come only where boxes and scores share an output.
    typical = _typical(sample.scores, family)
    if sample.objectness.size:  # Then a score is that of the class if there is an object.
        is_trained = _typical(sample.objectness, family)[0] < SMALL
        likely = (typical > SMALL) & is_trained & (typical.sum() > _MOST_CLASSES)
    else:
        likely = typical > max(SLACK, _CONTRAST * typical.min())
    if not likely.any():
        return None
    or_else = f", or if they are all classes, pass classes={count}"
    is_transposed = any(slot.axes != slot.output.axes for slot in sample.match.slots)
    if is_transposed and likely[:2].any():
        return "the first score looks like an objectness, so use yolov5 or yolox" + or_else
    extras = count - int(likely.argmax())
    if sample.objectness.size:
        extras = min(extras, _MASK_COEFFICIENTS)
    elif extras == count or family.prototypes or sample.angles.size:
        return (
            f"some scores are high even at the background. If they are right, pass classes={count}"
        )
    meaning = "an oriented (OBB) model's angle" if extras == 1 else "keypoints or mask coefficients"
    others = "yolov8-obb" if extras == 1 else "yolov8-pose or yolov8-seg"
    return _extra_columns(sample, extras, meaning, others) + or_else


def _background_last(sample: Sample) -> str | None:
    if sample.family.background is not True or len(sample.scores) < _MANY:
        return None
    typical = _typical(sample.scores, sample.family)
    if typical[-1] > max(_MOST, _CONTRAST * typical[0]):
        return 'the last score looks like the background\'s. Pass background="last"'
    return None


def _another_detr(sample: Sample) -> str | None:
    """The logit of DETR's "no object" is high at nearly every query, and no class's is."""
    family, last = sample.family, sample.scores[:, -1]
    if has_priors(family) or family.classes or len(last) < _ENOUGH or sample.scores.shape[1] < 2:
        return None
    others, or_else = np.median(sample.scores[:, :-1]), ", or pass the number of classes"
    if family.logits and np.quantile(last, 0.1) > max(0, others + _LOGIT_GAP):
        return "the last score looks like the background's in a softmax. Use detr" + or_else
    is_low = np.median(last) < min(_BACKGROUND_LOGIT, others + _LOGIT_GAP)
    if family.softmax and family.background == "last" and is_low:
        return "no score looks like the background's. Use rt-detr or deformable-detr" + or_else
    return None


def _extra_columns(sample: Sample, count: int, meaning: str, others: str) -> str:
    family = sample.family
    cure = "Cut them off the output"
    if family.points:
        cure = "Pass their number as points"
    elif is_decoded(family) and not sample.objectness.size:
        cure = f"Use {others}"
    return (
        f"of the {sample.scores.shape[1]} columns that would be classes, the last {count} seem to "
        f"be {meaning}. {cure}"
    )


def _no_labels(sample: Sample) -> str | None:
    labels, most = sample.labels, sample.family.classes or MOST_LABELS
    wrong = labels[(labels < 0) | (labels >= most) | (labels % 1 != 0)]
    if wrong.size:
        return f"the column of labels holds {wrong[0]:.4g}, and needs whole numbers below {most:,}"
    return None


def _no_extras(sample: Sample) -> str | None:
    """A plain model's last classes, taken for points or an angle."""
    points, angles = sample.points, sample.angles
    if points.size and is_decoded(sample.family) and abs(sample.box).max() > LARGE:
        first = points[:, : 2 + sample.family.visibility]
        if _is_activated(first):
            return (
                "the first keypoint looks like scores. Use yolov8, or pass their number as points"
            )
    if len(angles) >= _MANY and angles.size and _is_activated(angles) and angles.min() >= 0:
        is_rare = np.median(angles) < min(SLACK, _CONTRAST * np.median(sample.scores))
        if is_rare and not (sample.family.classes or sample.labels.size):
            return "the angle looks like a score. Use yolov8, or pass the number of classes"
    return None


def _no_logits(sample: Sample) -> str | None:
    family, values = sample.family, np.hstack([sample.objectness, sample.scores])
    if family.coding == "yolov5" and _is_activated(np.hstack([sample.box, values])):
        return (
            "boxes and scores all lie in [0, 1], so they have been through the sigmoid. "
            'Pass coding="yolov5-sigmoid" and logits=False'
        )
    screen = sample.objectness if sample.objectness.size and not family.root else sample.scores
    setting = "logits" if family.logits else "softmax" if family.softmax else None
    if setting and _is_activated(values) and (screen < SMALL).mean() > _MOST:
        return (
            f"the scores all lie in [0, 1], so they look like probabilities. Pass {setting}=False"
        )
    return None


def _is_activated(values: NumPyArray) -> bool:
    return bool(_are_probabilities(values).all() and ((values > 0) & (values < 1)).any())


def _not_in_pixels(sample: Sample) -> str | None:
    family, (height, width) = sample.family, sample.priors.image_size
    if not is_decoded(family) or not sample.box.any():
        return None
    box = _scaled_boxes(sample)
    size = 1 if sample.priors.normalized else max(height, width)
    if abs(box).max() <= 2 < size / 16 and box[:, 2:].min() >= 0:
        other = ", or use rt-detr-ultralytics" * bool(sample.labels.size)
        return (
            f"the boxes look like fractions of the input, not pixels. Pass normalized=True{other}"
        )
    if len(box) >= _ENOUGH and abs(box).max() < LARGE < size / 16:
        return "the boxes are too small for pixels, so they look undecoded, as YOLOX's are"
    if np.median(abs(box[box.any(axis=1), :2]).max(axis=1)) > 16 * size:
        cause = "normalized" if family.normalized else "the variances"
        return f"the boxes lie far outside the input of {height} x {width}. Check {cause}"
    return None


def _follow_their_cells(points: NumPyArray, cells: NumPyArray) -> bool:
    with np.errstate(all="ignore"):
        return len(points) >= _ENOUGH and all(
            np.corrcoef(points[:, i], cells[:, i])[0, 1] > _CORRELATED for i in (0, 1)
        )


def _corners_for_sides(sample: Sample) -> str | None:
    if sample.family.coding != "cxcywh" or sample.family.bins > 1:
        return None
    box = _scaled_boxes(sample)
    # A box about its centre seldom has both sides longer than that centre's coordinates.
    are_ordered = len(box) >= _MANY and (box[:, 2:] > box[:, :2]).all()
    cells = _centres(sample.priors.boxes[sample.prior])
    if _follow_their_cells(box[:, 2:], cells) if has_priors(sample.family) else are_ordered:
        return 'the boxes look like two corners, not a centre and sides. Pass coding="xyxy"'
    return None


def _decoded_already(sample: Sample) -> str | None:
    family = sample.family
    if family.coding not in ("deltas", "offsets") or family.bins > 1 or not sample.box.any():
        return None
    given = sample.box.any(axis=1)
    box, cells = _scaled_boxes(sample)[given], _centres(sample.priors.boxes[sample.prior[given]])
    look_decoded = (
        family.coding == "deltas" and np.mean((box.min(1) > 1) & (box.max(1) > LARGE)) > _MOST
    )
    look_decoded |= _follow_their_cells(box[:, :2], cells)
    if look_decoded:
        return (
            'the boxes look decoded already. Pass coding="cxcywh" or "xyxy", as they are written, '
            "and variances=1 for the priors' units"
        )
    return None


def _another_grid(sample: Sample) -> str | None:
    """Several sizes have the same number of priors."""
    family = sample.family
    if not is_decoded(family) or family.strides is None:
        return None
    finest = sample.box.any(axis=1) & (sample.prior < sample.priors.level_offsets[1])
    if finest.sum() < _ENOUGH:
        return None
    box, index = _scaled_boxes(sample)[finest], sample.prior[finest]
    centres, stride = box[:, :2] if family.coding == "cxcywh" else _centres(box), family.strides[0]

    def distance(priors: PriorSet) -> float:
        return float(np.median(abs(centres - _centres(priors.boxes[index])).max(axis=1)))

    if (own := distance(sample.priors)) > 2 * stride:
        sizes = sizes_with_as_many_priors(family, len(sample.priors))
        size = min(sizes, key=lambda size: distance(priors_of(family, size)), default=None)
        if size and distance(priors_of(family, size)) < min(own / 3, float(REACH) * stride / 2):
            return (
                f"the boxes lie on the grid of an input of {size[0]} x {size[1]}, not "
                f"{sample.priors.image_size[0]} x {sample.priors.image_size[1]}. "
                f"Pass image_size={size}"
            )
    return None


_CHECKS: list[Callable[[Sample], str | None]] = [
    _swapped,
    _plain_distances,
    _no_labels,
    _no_probabilities,
    _no_logits,
    _no_classes,
    _no_extras,
    _background_last,
    _another_detr,
    _not_in_pixels,
    _corners_for_sides,
    _decoded_already,
    _another_grid,
]
