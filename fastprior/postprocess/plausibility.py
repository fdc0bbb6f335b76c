"""Refuses outputs whose shapes fit a family, but whose values show that they are something else.

Each check looks at a sample of one image's priors, and gives the cause and the cure, or None.
They rest on two facts: nearly all priors are background, and a decoded box lies near its cell.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.postprocess.signature import LARGE, REACH
from .._core.score_range import MOST_PROBABILITY, SLACK, SMALL, sample_index
from .._core.types import NumPyArray
from ..priors.prior_set import PriorSet
from .family import Family, priors_of, sizes_with_as_many_priors
from .layouts import Match, read_rows

_ROWS = 1024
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
    match: Match


def refuse_implausible(
    name: str, priors: PriorSet, found: Match, arrays: list[NumPyArray], image: int, best_prior: int
) -> None:
    """`arrays` are the outputs, on the host."""
    index = np.unique(np.append(sample_index(np.arange(_ROWS), 1, len(priors)), best_prior))
    columns = read_rows(found, priors, arrays, image, index)
    parts = [
        columns.get(part, np.empty((len(index), 0))) for part in ("box", "scores", "objectness")
    ]
    values = np.hstack(parts)
    used = np.isfinite(values).all(axis=1) & (values != 0).any(axis=1)
    box, scores, objectness = (part[used] for part in parts)
    sample = Sample(found.family, priors, index[used], box, scores, objectness, found)
    for check in _CHECKS if used.any() else ():
        if complaint := check(sample):
            raise ValueError(f"these are not the outputs of {name}: {complaint}")


def _are_probabilities(values: NumPyArray) -> NumPyArray:
    return (values >= -SLACK) & (values <= MOST_PROBABILITY)


def _scaled_boxes(sample: Sample) -> NumPyArray:
    """x first, and times the variances."""
    box = sample.box[:, [1, 0, 3, 2]] if sample.family.y_first else sample.box
    scaled: NumPyArray = box * np.array(sample.family.variances or sample.priors.variances)
    return scaled


def _centres(corners: NumPyArray) -> NumPyArray:
    centres: NumPyArray = (corners[:, :2] + corners[:, 2:]) / 2
    return centres


def _swapped(sample: Sample) -> str | None:
    def look_like_scores(values: NumPyArray) -> bool:
        return bool(
            np.median(values) < _BACKGROUND_LOGIT
            if sample.family.logits
            else _are_probabilities(values).all()
        )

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
            "classes, as YOLO26 gives. Pass bins=1"
        )
    return None


def _no_probabilities(sample: Sample) -> str | None:
    family, values = sample.family, np.hstack([sample.objectness, sample.scores])
    # Under `root` scores are held to [0, 1], so they may stray a little.
    outside = abs(values - 0.5) > 2 if family.root else ~_are_probabilities(values)
    if family.logits or not outside.any():
        return None
    wrong = np.flatnonzero(outside[:, sample.objectness.shape[1] :].any(axis=0))
    extras = sample.scores[:, wrong[0] :] if len(wrong) else sample.scores[:, :0]
    found = f"the scores run from {values.min():.4g} to {values.max():.4g}"
    if extras.shape[1] > 1 and wrong[0] > 0 and extras.max() > 4 * LARGE:
        return _extra_columns(sample, extras.shape[1], "a pose model's keypoints")
    if extras.shape[1] == 1 < sample.scores.shape[1] and abs(extras).max() <= 2 * np.pi:
        return _extra_columns(sample, 1, "an oriented (OBB) model's angle")
    if len(wrong) > 1 and wrong[0] > 0 and extras.shape[1] <= _MASK_COEFFICIENTS < values.shape[1]:
        return _extra_columns(
            sample, _MASK_COEFFICIENTS, "a segmentation model's mask coefficients"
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
    meaning = "an oriented (OBB) model's angle" if extras == 1 else "keypoints or mask coefficients"
    return _extra_columns(sample, extras, meaning) + or_else


def _background_last(sample: Sample) -> str | None:
    if not sample.family.background or len(sample.scores) < _MANY:
        return None
    typical = _typical(sample.scores, sample.family)
    if typical[-1] > max(_MOST, _CONTRAST * typical[0]):
        return "the last score looks like the background's, which must be the first. Move it there"
    return None


def _extra_columns(sample: Sample, count: int, meaning: str) -> str:
    return (
        f"of the {sample.scores.shape[1]} columns that would be classes, the last {count} seem to "
        f"be {meaning}. Cut them off the output"
    )


def _no_logits(sample: Sample) -> str | None:
    family, values = sample.family, np.hstack([sample.objectness, sample.scores])
    if family.coding == "yolov5" and _is_activated(np.hstack([sample.box, values])):
        return (
            "boxes and scores all lie in [0, 1], so they have been through the sigmoid. "
            'Pass coding="yolov5-sigmoid" and logits=False'
        )
    screen = sample.objectness if sample.objectness.size and not family.root else sample.scores
    if family.logits and _is_activated(values) and (screen < SMALL).mean() > _MOST:
        return "the scores all lie in [0, 1], so they look like probabilities. Pass logits=False"
    return None


def _is_activated(values: NumPyArray) -> bool:
    return bool(_are_probabilities(values).all() and ((values > 0) & (values < 1)).any())


def _not_in_pixels(sample: Sample) -> str | None:
    family, (height, width) = sample.family, sample.priors.image_size
    if family.coding not in ("xyxy", "cxcywh") or family.bins > 1 or not sample.box.any():
        return None
    box = _scaled_boxes(sample)
    size = 1 if sample.priors.normalized else max(height, width)
    if abs(box).max() <= 2 < size / 16 and box[:, 2:].min() >= 0:
        return (
            "the boxes look like fractions of the input, not pixels. "
            f"Pass variances=({width}, {height}, {width}, {height})"
        )
    if len(box) >= _ENOUGH and abs(box).max() < LARGE < size / 16:
        return "the boxes are too small for pixels, so they look undecoded, as YOLOX's are"
    if np.median(abs(box[box.any(axis=1), :2]).max(axis=1)) > 16 * size:
        return f"the boxes lie far outside the input of {height} x {width}. Check the variances"
    return None


def _follow_their_cells(points: NumPyArray, cells: NumPyArray) -> bool:
    with np.errstate(all="ignore"):
        return len(points) >= _ENOUGH and all(
            np.corrcoef(points[:, i], cells[:, i])[0, 1] > _CORRELATED for i in (0, 1)
        )


def _corners_for_sides(sample: Sample) -> str | None:
    if sample.family.coding != "cxcywh" or sample.family.bins > 1:
        return None
    if _follow_their_cells(
        _scaled_boxes(sample)[:, 2:], _centres(sample.priors.boxes[sample.prior])
    ):
        return 'the boxes look like two corners, not a centre and sides. Pass coding="xyxy"'
    return None


def _decoded_already(sample: Sample) -> str | None:
    family = sample.family
    if family.coding not in ("deltas", "offsets") or family.bins > 1 or not sample.box.any():
        return None
    given = sample.box.any(axis=1)
    box, cells = _scaled_boxes(sample)[given], _centres(sample.priors.boxes[sample.prior[given]])
    is_decoded = (
        family.coding == "deltas" and np.mean((box.min(1) > 1) & (box.max(1) > LARGE)) > _MOST
    )
    is_decoded |= _follow_their_cells(box[:, :2], cells)
    if is_decoded:
        return (
            'the boxes look decoded already. Pass coding="cxcywh" or "xyxy", as they are written, '
            "and variances=1 for the priors' units"
        )
    return None


def _another_grid(sample: Sample) -> str | None:
    """Several sizes have the same number of priors."""
    family = sample.family
    if family.coding not in ("xyxy", "cxcywh") or family.bins > 1 or family.strides is None:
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
    _no_probabilities,
    _no_logits,
    _no_classes,
    _background_last,
    _not_in_pixels,
    _corners_for_sides,
    _decoded_already,
    _another_grid,
]
