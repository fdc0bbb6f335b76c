"""The errors for outputs whose shapes do not fit a family, or fit another one better."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

from .._util import checks
from .._util.kinds import Size
from .families import FAMILIES, FamilyName
from .family import Family, has_priors, is_decoded
from .grids import priors_of, sizes_with_as_many_priors, with_each_strides
from .layouts import Given, Match, describe, match, slots_of

_COCO_CLASSES = 80
_MOST_QUERIES = 1000
_LOOKALIKES: list[FamilyName] = ["yolov8", "yolov8-raw", "yolov5", "yolov5-raw", "yolox"]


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


def refuse_lookalike(name: str, found: Match, given: Sequence[Given]) -> None:
    """YOLOv5's raw maps for 80 classes are also YOLOv8's for 191, and YOLOX's output for 80 is a
    transposed one of YOLOv8's for 81."""
    family, slot = found.family, found.slots[0]
    if family.classes or found.classes == _COCO_CLASSES:
        return
    if slot.axes == slot.output.axes != "BCHW":
        return
    for other in _LOOKALIKES:
        theirs = _match_at(FAMILIES[other], family.image_size, given)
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
            if not theirs or theirs.slots[0].axes not in (row.outputs[0].axes, "BAHWC"):
                continue
            if has_priors(row) or row.prototypes:
                yield f"{name} at image_size {size}"
            elif len(theirs.priors) <= _MOST_QUERIES:
                yield name
                break
    if not unless:
        yield from _other_strides(
            "yolov8", replace(FAMILIES["yolov8"], image_size=image_size), given
        )


def _other_strides(name: str, family: Family, given: Sequence[Given]) -> Iterator[str]:
    """As those of P2 and P6 models."""
    for coarsest in (
        (32, 64) if family.strides and is_decoded(family) and not family.anchors else ()
    ):
        theirs = match(replace(family, strides=None, coarsest_stride=coarsest), given)
        if theirs and theirs.family.strides != family.strides:
            yield f"{name} with strides={theirs.family.strides}"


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
        maps, step = (
            [array.shape for array in given if len(array.shape) > 3],
            family.prototype_stride,
        )
        return [(shape[-2] * step, shape[-1] * step) for shape in maps]
    if not has_priors(family):
        return []
    if family.strides is None:
        return [(side, side) for side in range(32, 1281, 32)]
    largest = max((array.shape for array in given), key=lambda shape: sorted(shape)[::-1])
    if family.outputs[0].axes == "BCHW":
        shapes = (
            array.shape[2:4] if len(array.shape) == 5 else array.shape[-2:] for array in given
        )
        finest = max((shape for shape in shapes if len(shape) == 2), default=(0, 0))
        return [(finest[0] * family.strides[0], finest[1] * family.strides[0])]
    count = max(largest, default=0)
    if family.outputs[0].per_level:
        count = sum({max(array.shape, default=0) for array in given})
    return sizes_with_as_many_priors(family, count)
