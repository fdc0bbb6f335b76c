"""What the readers of annotations are told."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from .._util import checks
from .._util.kinds import BoxFormat, Crowd, Size, Units

YoloRows: TypeAlias = Literal["boxes", "polygons"]
ClassNames: TypeAlias = dict[int, str]  # by id, in the order of the labels
GivenNames: TypeAlias = Iterable[str] | Mapping[int, str]

ASSUMED_SIZE = (640, 640)


class SizeAssumed(UserWarning):
    """Boxes in fractions were read without their images' sizes."""


class Options(NamedTuple):
    """What a reader is told."""

    image_size: tuple[int, int] | None
    class_names: ClassNames | None
    yolo_rows: YoloRows | None
    voc_origin: int | None
    crowd: Crowd | None
    box_format: BoxFormat | None
    units: Units | None
    columns: dict[str, str] | None
    # For boxes in fractions alone: stretched, any size gives the same targets.
    may_assume_size: bool = False
    # Why `class_names` may not be in the order of a data set's ids.
    names_doubt: str | None = None


def checked_options(
    image_size: Size | None = None,
    class_names: GivenNames | None = None,
    yolo_rows: str | None = None,
    voc_origin: int | None = None,
    crowd: str | None = None,
    box_format: str | None = None,
    units: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Options:
    def chosen(name: str, value: str | None, kind: Any) -> Any:
        return None if value is None else checks.choice(name, value, get_args(kind))

    if voc_origin not in (None, 0, 1):
        raise ValueError(f"voc_origin must be 0 or 1; got {voc_origin!r}")
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns must be a dict of our names and the table's; got {columns!r}")
    return Options(
        None if image_size is None else checks.size("image_size", image_size),
        None if class_names is None else checked_class_names(class_names),
        chosen("yolo_rows", yolo_rows, YoloRows),
        voc_origin,
        chosen("crowd", crowd, Crowd),
        chosen("box_format", box_format, BoxFormat),
        chosen("units", units, Units),
        None if columns is None else dict(columns),
    )


def checked_class_names(given: GivenNames) -> ClassNames:
    if isinstance(given, Mapping):
        names = {checks.integer("a key of class_names", key): given[key] for key in given}
    else:
        names = dict(enumerate(given)) if checks.is_list(given) else {}
    if not names or not all(isinstance(name, str) for name in names.values()):
        raise TypeError(
            f"class_names must be a list of strings, or a dict of ids and strings; got {given!r}"
        )
    seen = set()
    for name in names.values():
        if name in seen:
            raise ValueError(f"class_names lists {name!r} twice")
        seen.add(name)
    return {key: str(names[key]) for key in sorted(names)}


def assume_size(images: int, source: object) -> tuple[int, int]:
    warnings.warn(
        f"{images:,} images of {source} could not be read, and count as {ASSUMED_SIZE[0]}x"
        f"{ASSUMED_SIZE[1]} pixels, which changes no target; --source-size sets that",
        SizeAssumed,
        stacklevel=2,
    )
    return ASSUMED_SIZE
