"""The errors for outputs whose shapes do not fit a family, or fit another one better."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

from .._util import checks
from .._util.kinds import Size
from ..priors.prior_set import PriorSet
from .families import FAMILIES
from .family import Family, priors_of, sizes_with_as_many_priors
from .layouts import Given, Match, describe, match, slots_of

_COCO_CLASSES, _PROTOTYPES = 80, 32


def refuse_shapes(name: str, family: Family, priors: PriorSet, given: Sequence[Given]) -> NoReturn:
    expected = ", ".join(describe(family, slot) for slot in slots_of(family, priors))
    others = " or ".join(_other_fits(name, family, given))
    hint = f". Those fit {others}" if others else ""
    if len(given) == 2 and any(array.shape[-3:-2] == (_PROTOTYPES,) for array in given):
        hint = ". Those look like a segmentation model's"
    raise ValueError(
        f"{name} at image_size {family.image_size} has outputs of shape {expected}; got "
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
    for other, row in FAMILIES.items():
        theirs = _match_at(row, family.image_size, given)
        if theirs and theirs.classes == _COCO_CLASSES:
            raise ValueError(
                f"these outputs fit {other} with {_COCO_CLASSES} classes. If they are really those "
                f"of {name} with {found.classes}, pass classes={found.classes}"
            )


def _match_at(family: Family, image_size: Size, given: Sequence[Given]) -> Match | None:
    with contextlib.suppress(ValueError):  # Its priors may be for one size only.
        return match(family, priors_of(family, checks.size("image_size", image_size)), given)
    return None


def _other_fits(name: str, family: Family, given: Sequence[Given]) -> Iterator[str]:
    """The other families at this size or their own, and this one at others or without bins."""
    for other, row in FAMILIES.items():
        for size in dict.fromkeys([family.image_size, row.image_size]):
            theirs = other != name and _match_at(row, size, given)
            # Every flat output fits some family when it is transposed.
            if theirs and (theirs.slots[0].axes in (row.outputs[0].axes, "BAHWC")):
                yield f"{other} at image_size {size}"
    if sizes := [size for size in _likely_sizes(family, given) if _match_at(family, size, given)]:
        listed = ", ".join(map(str, sizes[:6]))
        if family.outputs[0].axes == "BCHW":
            yield f"{name} at image_size {listed}"
        else:
            yield (
                f"{name} at several sizes, such as {listed} (the shapes do not tell which: pass "
                "the height and width of the network's input as image_size)"
            )
    if family.bins > 1 and _match_at(replace(family, bins=1), family.image_size, given):
        yield f"{name} with bins=1, as for YOLO26"


def _likely_sizes(family: Family, given: Sequence[Given]) -> list[tuple[int, int]]:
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
