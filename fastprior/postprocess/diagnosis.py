"""The errors for outputs that are not a family's, and the warning for those that may not be.

An error rests only on what no scene can cause: the shapes, or the traits that the kernels sum up
on every call (see _core/postprocess/flaws.py). What a crowded scene could also cause is a warning.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NoReturn, TypeAlias

import numpy as np

from .._core.faults import SLACK
from .._core.postprocess import flaws
from .._core.postprocess.decode import LARGE
from .._core.postprocess.flaws import A_QUARTER, MOST, SAMPLES
from .._core.postprocess.records import MOST_LABELS
from .._core.types import BFLOAT16, NumPyArray
from .._util import checks
from .._util.kinds import Size
from .families import FAMILIES, FamilyName
from .family import (
    P6_STRIDES,
    Family,
    has_column,
    has_priors,
    is_decoded,
    priors_of,
    scales_of,
    with_each_strides,
)
from .layouts import Given, Match, describe, match, slots_of

Columns: TypeAlias = dict[str, NumPyArray]  # of one image, as `read_columns` gives them

_COCO_CLASSES = 80
_MOST_QUERIES = 1000
_LOOKALIKES: list[FamilyName] = ["yolov8", "yolov8-raw", "yolov5", "yolov5-raw", "yolox"]
_MASK_COEFFICIENTS = 32
_NEED_SOFTMAX = "Apply the model's softmax or sigmoid to them, or pass softmax=True"


def refuse_shapes(name: str, family: Family, given: Sequence[Given]) -> NoReturn:
    family, size = next(with_each_strides(family)), checks.size("image_size", family.image_size)
    slots = slots_of(family, priors_of(family, size))
    expected = ", ".join(describe(family, slot) for slot in slots)
    others = " or ".join([*fitting_families(size, given, name), *_other_forms(name, family, given)])
    hint = f". Those fit {others}" if others else ""
    raise ValueError(
        f"{name} at image_size {size} has outputs of shape {expected}; got "
        f"{', '.join(str(array.shape) for array in given)}{hint}"
    )


def refuse_lookalike(name: str, found: Match) -> None:
    """YOLOv5's raw maps for 80 classes are also YOLOv8's for 191, and YOLOX's output for 80 is a
    transposed one of YOLOv8's for 81."""
    family, slot = found.family, found.slots[0]
    if family.classes or found.classes == _COCO_CLASSES:
        return
    if slot.axes == slot.output.axes != "BCHW":
        return
    for other in _LOOKALIKES:
        theirs = _match_at(FAMILIES[other], family.image_size, found.given)
        if theirs and theirs.classes == _COCO_CLASSES:
            raise ValueError(
                f"these outputs fit {other} with {_COCO_CLASSES} classes. If they are really those "
                f"of {name} with {found.classes}, pass classes={found.classes}"
            )


def _match_at(family: Family, image_size: Size, given: Sequence[Given]) -> Match | None:
    with contextlib.suppress(ValueError):  # Its priors may be for one size only.
        return match(replace(family, image_size=image_size), given)
    return None


def fitting_families(image_size: Size, given: Sequence[Given], unless: str = "") -> Iterator[str]:
    """Those whose shapes these are, at this size or their own."""
    for name, row in FAMILIES.items():
        for size in dict.fromkeys([checks.size("image_size", image_size), row.image_size]):
            theirs = name != unless and _match_at(row, size, given)
            # Every flat output fits some family when it is transposed.
            if not theirs or {theirs.slots[0].axes, row.outputs[0].axes} == {"BNC", "BCN"}:
                continue
            if has_priors(row) or row.prototypes:
                yield f"{name} at image_size {size}"
            elif max(len(theirs.priors), theirs.classes) <= _MOST_QUERIES:
                yield name
                break
    if not unless:
        yolov8 = replace(FAMILIES["yolov8"], image_size=image_size)
        yield from _other_strides("yolov8", yolov8, given)


def _other_strides(name: str, family: Family, given: Sequence[Given]) -> Iterator[str]:
    """As those of P2 and P6 models."""
    for strides in [(4, 8, 16, 32), P6_STRIDES, (4, *P6_STRIDES)] if family.strides else []:
        with contextlib.suppress(ValueError):  # Its anchors may be for other levels.
            if strides != family.strides and match(replace(family, strides=strides), given):
                yield f"{name} with strides={strides}"


def _other_forms(name: str, family: Family, given: Sequence[Given]) -> Iterator[str]:
    """This family at other sizes, or with other strides."""
    if sizes := [size for size in _likely_sizes(family, given) if _match_at(family, size, given)]:
        listed = ", ".join(map(str, sizes[:6]))
        if any(output.axes == "BCHW" for output in family.outputs):
            yield f"{name} at image_size {listed}"
        else:
            yield (
                f"{name} at several sizes, such as {listed} (the shapes do not tell which: pass "
                "the height and width of the network's input as image_size)"
            )
    yield from _other_strides(name, family, given)


def _likely_sizes(family: Family, given: Sequence[Given]) -> list[tuple[int, int]]:
    if family.prototypes:
        step, shapes = family.prototype_stride, (array.shape for array in given)
        return [(shape[-2] * step, shape[-1] * step) for shape in shapes if len(shape) > 3]
    if not has_priors(family):
        return []
    if family.strides is None:
        return [(side, side) for side in range(32, 1281, 32)]
    largest = max((array.shape for array in given), key=lambda shape: sorted(shape)[::-1])
    if family.outputs[0].axes == "BCHW":
        maps = [one.shape[2:4] if len(one.shape) == 5 else one.shape[-2:] for one in given]
        finest = max((shape for shape in maps if len(shape) == 2), default=(0, 0))
        return [(finest[0] * family.strides[0], finest[1] * family.strides[0])]
    count = max(largest, default=0)
    if family.outputs[0].per_level:
        count = sum({max(array.shape, default=0) for array in given})
    return sizes_with_as_many_priors(family, count)


def sizes_with_as_many_priors(family: Family, count: int) -> list[tuple[int, int]]:
    """Of a family with strides: those in whole cells of its coarsest level, the squarest first.

    None is more than 32 times as long as it is wide: no one exports those.
    """
    unit = max(family.strides or ())
    cells, rest = divmod(count, len(priors_of(family, (unit, unit))))
    rows = [n for n in range(math.isqrt(cells), 0, -1) if cells % n == 0 and 32 * n * n >= cells]
    sizes = [(n * unit, cells // n * unit) for n in ([] if rest else rows)]
    return list(dict.fromkeys(size[::step] for size in sizes for step in (1, -1)))  # type: ignore[misc]


def refuse_cubes(found: Match) -> None:
    """As the 32 prototypes of an input of 128 x 128, whose values cannot tell their layout either.

    That matters for LiteRT's exports, whose boxes are fractions: they come in both layouts.
    """
    pairs = zip(found.slots, found.order, strict=True)
    maps = [found.given[i].shape[-3:] for slot, i in pairs if slot.axes == "BCHW"]
    if maps and all(1 < min(sides) == max(sides) for sides in maps):
        raise ValueError(
            f"an output of {' x '.join(map(str, maps[0]))} does not show which axis has its "
            "channels. Pass channels_last=False for (B, C, H, W), as in PyTorch and ONNX, or "
            "channels_last=True for (B, H, W, C)"
        )


def refuse_dtypes(found: Match) -> None:
    for array in (found.given[i] for i in found.order):
        if array.dtype.kind not in "fiub" and array.dtype != BFLOAT16:
            raise TypeError(f"an output must hold real numbers; got dtype {array.dtype}")
        if array.dtype.kind in "iub" and array.scale is None:
            raise TypeError(
                f"outputs[{array.name!r}] has dtype {array.dtype}. A quantised output needs its "
                "scale and zero point: pass quantization=(scale, zero_point), or a pair for each "
                "output under its position or key"
            )
    # Logits of their own may well have a range of hundreds, as MediaPipe's do.
    are_apart = not any({"box", "scores"} <= {*output.columns} for output in found.family.outputs)
    are_logits = found.family.logits or found.family.softmax
    if found.score_step > ((math.inf if are_apart else 1) if are_logits else 1 / 8):
        raise ValueError(
            f"quantisation in steps of {found.score_step:.3g} has destroyed the scores. That "
            "happens where they share one scale with pixels. Export the model with the boxes as "
            "fractions (then pass normalized=True), with boxes and scores as separate outputs, or "
            "with this output in floats or 16 bits"
        )


def score_slack(found: Match) -> float:
    """How far outside [0, 1] rounding may put a probability. Under `root` they are held to it."""
    return 1.5 if found.family.root else max(float(SLACK), found.score_step)


def refusal(name: str, found: Match, image: int, flaw: str) -> str:
    where = f" in image {image}," * (found.images > 1)
    if name == "detect":
        return f"{where} {flaw}".lstrip().replace("Pass logits=True", _NEED_SOFTMAX)
    swapped = (
        ". Or boxes and scores, which have the same shape, are swapped: pass them under their "
        'names, as {"boxes": ..., "scores": ...}'
    )
    return f"these are not the outputs of {name}:{where} {flaw}{swapped * found.is_a_guess}"


def shares_in(summary: int) -> list[int]:
    """How common each trait is, and last whether the sample had many boxes."""
    return [summary >> 2 * trait & 3 for trait in range(flaws.TRAITS + 1)]


def flaw_of_scores(found: Match, share: list[int], read: Callable[[], Columns]) -> str | None:
    """The cause and the cure, or None."""
    family = found.family
    if share[flaws.BAD_LABEL]:
        labels, most = read()["label"], family.classes or MOST_LABELS
        wrong = labels[(labels < 0) | (labels >= most) | (labels > np.floor(labels))]
        shown = wrong[np.argmax(wrong != -1)]  # -1 may be padding.
        return f"the column of labels holds {shown:.4g}, and needs whole numbers below {most:,}"
    if share[flaws.BAD_SCORE] and not (family.logits or family.softmax):
        return _no_probabilities(found, read())
    # In an empty frame, quantised probabilities are all 0. Those of a softmax never are.
    may_be_probabilities = share[flaws.PROBABILITY] or (family.logits and share[flaws.HAS_BOX])
    if share[flaws.LOGIT] or not may_be_probabilities:
        return None
    if family.coding == "yolov5" and share[flaws.SCORES_FOR_BOX] == MOST:
        return (
            "boxes and scores all lie in [0, 1], so they have been through the sigmoid. "
            'Pass coding="yolov5-sigmoid" and logits=False'
        )
    setting = "logits" if family.logits else "softmax" if family.softmax else None
    if setting and share[flaws.LOW_SCORE] == MOST and len(found.priors) * found.classes >= SAMPLES:
        return no_logits(setting)
    return None


def no_logits(setting: str) -> str:
    return f"the scores all lie in [0, 1], so they are probabilities. Pass {setting}=False"


def _no_probabilities(found: Match, columns: Columns) -> str:
    family, scores = found.family, columns["scores"]
    values = np.hstack([columns.get("objectness", scores[:, :0]), scores])
    low, high = np.nanmin(values), np.nanmax(values)
    first = int((abs(scores - 0.5) > 0.5 + score_slack(found)).any(axis=0).argmax())
    extras = scores[:, first:]
    if first and found.slots[0].output.columns != ("box",) and np.isfinite(high - low):
        count, meaning, other = extras.shape[1], "a pose model's keypoints", "yolov8-pose"
        if count == 1:
            meaning, other = "an oriented (OBB) model's angle", "yolov8-obb"
        elif count <= _MASK_COEFFICIENTS < scores.shape[1] and np.nanmax(extras) < 4 * LARGE:
            count, meaning = _MASK_COEFFICIENTS, "a segmentation model's mask coefficients"
            other = "yolov5-seg" if "objectness" in columns else "yolov8-seg"
        cure = "Pass their number as points" if family.points else f"Use {other}"
        if low < 0 or count > 1:
            return (
                f"of the {scores.shape[1]} columns that would be classes, the last {count} seem to "
                f"be {meaning}. {cure if is_decoded(family) else 'Cut them off the output'}"
            )
    return no_probabilities(low, high, _NEED_SOFTMAX if family.background else "Pass logits=True")


def no_probabilities(low: float, high: float, cure: str = _NEED_SOFTMAX) -> str:
    found = f"the scores run from {low:.4g} to {high:.4g}"
    if low < 0:
        return f"{found}, so they look like logits. {cure}"
    return (
        f"{found}, and must be probabilities; logits would be negative for the background. Either "
        "the model overflows, or they are quantised: then pass the integers, with quantization"
    )


def flaw_of_boxes(found: Match, share: list[int], read: Callable[[], Columns]) -> str | None:
    """As `flaw_of_scores`. Only outputs with a flaw, or with boxes past the edge, are read."""
    family, (height, width) = found.family, found.priors.image_size
    has_many = share[flaws.TRAITS] and len(found.priors) >= SAMPLES
    if share[flaws.SCORES_FOR_BOX] == MOST and has_many:
        if family.bins > 1 and not family.classes:
            return "they have four plain distances, as YOLO26's. Use yolo26-raw, which has bins=1"
        if found.is_a_guess and family.coding != "yolov5":
            return "the boxes look like the logits of classes"
    if not is_decoded(family):
        is_placed = share[flaws.DECODED] == MOST and has_many
        is_large = share[flaws.LARGE_BOX] == MOST and family.coding == "deltas"
        if is_large or (is_placed and family.coding in ("deltas", "offsets")):
            return (
                'the boxes are decoded already. Pass coding="cxcywh" or "xyxy", as they are '
                "written, and variances=1 for the priors' units"
            )
        return None
    side = 1 if found.priors.normalized else max(height, width)
    are_small = has_many and not share[flaws.LARGE_BOX] and side > 16 * LARGE
    if are_small or (share[flaws.HAS_BOX] and not share[flaws.PIXELS] and side > 32):
        if np.nanmin(read()["box"]) < -0.25 and not has_column(family, "label"):
            return "the boxes are too small for pixels, so they look undecoded, as YOLOX's are"
        other = ", or use rt-detr-ultralytics" * has_column(family, "label")
        return f"the boxes are fractions of the input, not pixels. Pass normalized=True{other}"
    if share[flaws.OUTSIDE] >= A_QUARTER:
        cure = "Check normalized" if family.normalized else "Pass the model's own image_size"
        cure = "Check the variances" if family.variances else cure
        return f"the boxes lie far outside the input of {height} x {width}. {cure}"
    # YOLO26's distances may be negative, so a few inverted boxes are no flaw.
    is_rotated, is_centred = has_column(family, "angle"), family.coding == "cxcywh"
    if share[flaws.INVERTED] == MOST and not is_rotated:
        cure = "" if is_centred else '. For a centre and sides, pass coding="cxcywh"'
        return f"most boxes are inverted{cure}"
    may_be_corners = is_centred and has_priors(family) and not is_rotated
    if may_be_corners and has_many and share[flaws.CORNERS] == MOST:
        return 'the boxes are two corners, not a centre and sides. Pass coding="xyxy"'
    if is_rotated and share[flaws.DEGREES] >= A_QUARTER:
        return "the angles must be radians, and look like degrees. Multiply them by pi / 180"
    are_tiny = MOST in (share[flaws.TINY_POINTS], share[flaws.TINY_FIRST_POINT] * has_many)
    if are_tiny and family.points and side > 32 and not family.normalized:
        return (
            "the boxes are pixels, but the keypoints look like scores or fractions. Use yolov8, "
            "pass their number as points, or multiply them by the input's size"
        )
    if family.strides and share[flaws.PAST_THE_EDGE] and share[flaws.ADRIFT] >= A_QUARTER:
        return _another_grid(found, read()["box"])
    return None


def _another_grid(found: Match, box: NumPyArray) -> str | None:
    """Several sizes have the same number of priors. A decoded box lies near its own cell."""
    family, (height, width), grid = found.family, found.priors.image_size, found.priors.levels[0]
    box, stride = box[: grid.size] * scales_of(family, found.priors), grid.step[0]
    index = np.flatnonzero(np.isfinite(box).all(axis=1) & box.any(axis=1))
    if len(index) < SAMPLES:
        return None
    index = index[:: len(index) // 256 | 1]
    centres = box[index, :2] if family.coding == "cxcywh" else (box[index, :2] + box[index, 2:]) / 2

    def distance(size: tuple[int, int]) -> float:
        cells = np.divmod(index // len(grid.sides), -(-size[1] // stride))
        return float(np.median(abs(centres / stride - np.transpose(cells[::-1]) - 0.5).max(axis=1)))

    size = min(sizes_with_as_many_priors(family, len(found.priors)), key=distance, default=None)
    if size is None or distance(size) > min(distance((height, width)) / 3, 4):
        return None
    return (
        f"the boxes lie on the grid of an input of {size[0]} x {size[1]}, not {height} x {width}. "
        f"Pass image_size={size}"
    )


def doubt_about(found: Match, columns: Columns) -> str | None:
    """Most priors are usually background, so a class that is likely at most may be no class."""
    family, is_detr = found.family, not has_priors(found.family)
    used = np.isfinite(columns["scores"]).all(axis=1) & columns["scores"].any(axis=1)
    box, scores = columns["box"][used], columns["scores"][used]
    if len(scores) < 2 * SAMPLES:
        return None
    low, typical, high = np.quantile(scores, [0.1, 0.25, 0.9], axis=0)
    if is_detr and family.coding == "cxcywh" and (box[:, 2:] > box[:, :2]).all():
        return 'every box could be two corners. If it is, pass coding="xyxy"'
    if family.background is True and typical[-1] > typical[0] + (2.5 if family.softmax else 0.75):
        return 'the last score looks like the background\'s. Pass background="last"'
    if is_detr and family.background == "last" and family.softmax and high[-1] < -3:
        return "no score looks like the background's. Use rt-detr or deformable-detr"
    if family.classes or family.background or family.softmax or len(typical) < 2:
        return None
    if is_detr and family.logits and low[-1] > max(0, np.median(typical[:-1]) + 2.5):
        return "the last score looks like the background's in a softmax. Use detr"
    if "angle" in columns and 0 < columns["angle"].min() < np.median(columns["angle"]) < SLACK:
        return "the angle looks like a score. Use yolov8"
    # Beside an objectness, a score is that of the class if there is an object, so one may be high.
    likely = np.flatnonzero(typical > (-1.4 if family.logits else 0.2))
    if len(likely) > 8 * ("objectness" in columns) and len(found.slots[0].output.columns) > 1:
        return (
            f"{len(likely)} of the {len(typical)} classes, from class {likely[0]} on, are likely "
            "nearly everywhere. Those columns may be an objectness (use yolov5 or yolox), an OBB "
            "model's angle, keypoints or mask coefficients (use that task's family). If they are "
            f"classes, pass classes={len(typical)}"
        )
    return None
