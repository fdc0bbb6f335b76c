"""The sizes of a batch's photos, from the photos themselves or from numbers."""

from typing import Any, Protocol, TypeAlias

from .._backends.choose import to_host
from .._util import checks
from .._util.kinds import ArrayLike, Size

_MOST_CHANNELS = 4


class Picture(Protocol):
    """Such as a PIL image."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...


Photo: TypeAlias = Size | ArrayLike | Picture


def photo_sizes(given: Any, images: int) -> tuple[tuple[int, int], ...]:
    """No size, one for all images, or one for each."""
    if given is None:
        return ()
    if type(given) is tuple and len(given) == 2 and type(given[0]) is int:
        return (checks.size("photo_size", given),)
    if size := _size_of_photo(given):
        return (size,)
    if isinstance(given, list | tuple) and len(given) == images and any(map(_size_of_photo, given)):
        return tuple(size_of(photo) for photo in given)
    sizes = to_host("photo_size", given)
    if sizes.shape not in ((), (2,), (images, 2)):
        raise ValueError(
            "photo_size must be a photo or its (height, width), or one for each of "
            f"{images} images; got shape {sizes.shape}"
        )
    rows = map(tuple, sizes.tolist()) if sizes.ndim == 2 else [sizes.tolist()]
    return tuple(checks.size("photo_size", row) for row in rows)


def size_of(photo: Any) -> tuple[int, int]:
    return _size_of_photo(photo) or checks.size("photo_size", photo)


def input_size(given: Any) -> tuple[int, int]:
    """Of a network's input, which may have any number of channels, or of its size."""
    shape = tuple(getattr(given, "shape", ()))
    size = height_and_width(shape) if len(shape) > 2 else _size_of_photo(given)
    return checks.size("image_size", size or given)


def height_and_width(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """Channels come first, unless the last side is short. A side that is unknown is None."""
    is_last = shape[-1] is not None and shape[-1] < max(shape[-3] or 0, _MOST_CHANNELS + 1)
    return shape[-3:-1] if is_last else shape[-2:]


def _size_of_photo(photo: Any) -> tuple[int, int] | None:
    """Channels may come first or last, and a batch before them. None for anything else."""
    if hasattr(photo, "height") and hasattr(photo, "width"):
        return checks.size("photo_size", (photo.height, photo.width))
    shape = tuple(getattr(photo, "shape", ()))
    if len(shape) in (3, 4) and min(shape[-3], shape[-1]) <= _MOST_CHANNELS:
        shape = height_and_width(shape)
    is_photo = len(shape) == 2 and min(shape) > _MOST_CHANNELS
    return checks.size("photo_size", shape) if is_photo else None
