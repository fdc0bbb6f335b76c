"""The size of a photo, where it lies in a network's input, and the way there and back."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, get_args, overload

import numpy as np

from .._core.postprocess.decode import (
    EARLY_HIGH,
    EARLY_LOW,
    FRAME_COLUMNS,
    GAIN,
    LATE_HIGH,
    LATE_LOW,
    PADDING,
)
from .._core.postprocess.masks import CROP_COLUMNS, LENGTH, SIDE, START, ZOOM
from .._core.types import FLOAT32, INT32, INT64, UINT8, NumPyArray
from .._inputs.arrays import precision
from .._inputs.devices import backend_for, to_host
from .._util import checks
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind, Size
from .._util.memory import check_memory
from .._util.torch_compat import uncompiled

Align: TypeAlias = Literal["center", "corner"]
Resize: TypeAlias = Literal[
    "center", "corner", "center-unrounded", "corner-by-height", "stretch", "none"
]
Clip: TypeAlias = Literal["never", "before", "after"]
Pair: TypeAlias = tuple[int, int]

_MOST_CHANNELS = 4


class Picture(Protocol):
    """Such as a PIL image."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...


Photo: TypeAlias = Size | ArrayLike | Picture


def photo_sizes(given: Any, images: int | None) -> tuple[Pair, ...]:
    """No size, one for all images, or one for each: of any number, if `images` is None."""
    if given is None:
        return ()
    if type(given) is tuple and len(given) == 2 and type(given[0]) is int:
        return (checks.size("photo_size", given),)
    if size := _size_of_photo(given):
        return (size,)
    if isinstance(given, list | tuple) and any(map(_size_of_photo, given)):
        given = [size_of(photo) for photo in given]
    sizes = to_host("photo_size", given)
    if sizes.shape not in ((), (2,), (*sizes.shape[:1], 2) if images is None else (images, 2)):
        raise ValueError(
            "photo_size must be a photo or its (height, width), or one for each of "
            f"{'the' if images is None else images} images; got shape {sizes.shape}"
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
    if len(shape) in (3, 4):
        return checks.size("photo_size", height_and_width(shape))
    # A grey photo has two axes, and so has an array of sizes.
    is_grey = len(shape) == 2 and (
        shape[1] > _MOST_CHANNELS or (shape[1] != 2 and photo.dtype == UINT8)
    )
    return checks.size("photo_size", shape) if is_grey else None


class Placements(NamedTuple):
    """input = photo * gains + paddings. Each is (N, 2) float64: down, then across."""

    gains: NumPyArray
    paddings: NumPyArray
    resized: NumPyArray


def placements(
    sizes: NumPyArray | list[tuple[int, int]], image_size: tuple[int, int], resize: Resize
) -> Placements:
    """For (N, 2) positive heights and widths."""
    photos, image = np.asarray(sizes, float), np.array(image_size, float)
    gains, paddings = image / photos, np.zeros(photos.shape)
    if resize == "stretch":
        return Placements(gains, paddings, paddings + image)
    if resize == "none":
        return Placements(paddings + 1, paddings, photos)
    gains = np.minimum(gains, gains[:, ::-1])
    resized = photos * gains
    if resize == "center-unrounded":
        return Placements(gains, (image - resized) / 2, resized)
    if resize == "center":
        resized = np.maximum(np.rint(resized), 1)
        return Placements(resized / photos, (image - resized) // 2, resized)
    if resize == "corner-by-height":  # insightface, with its order of rounding
        shape = photos[:, :1] / photos[:, 1:]
        heights = np.where(shape > image[0] / image[1], image[0], np.floor(image[1] * shape))
        gains[:] = np.maximum(heights, 1) / photos[:, :1]
    return Placements(gains, paddings, np.maximum(np.floor(resized), 1))


def packed_frames(count: int, pairs: dict[int, Any]) -> bytes:
    """Frames for the kernels. `pairs` has heights and widths, under the first of their two columns.

    Without any, a box is neither moved nor clipped.
    """
    frames = np.empty((count, FRAME_COLUMNS // 2, 2), FLOAT32)
    frames[:] = np.c_[[0, 1, -math.inf, math.inf, -math.inf, math.inf]]
    for start, values in pairs.items():
        frames[:, start // 2, ::-1] = values
    return frames.view(INT32).astype(INT64).tobytes()


@functools.lru_cache(256)
def frames_for(
    photos: tuple[Pair, ...], image: Pair, normalized: bool, resize: Resize, clip: Clip
) -> bytes:
    """For each photo, the way from the priors' units to its pixels."""
    sizes = np.array(photos or [image], float)
    if resize == "none" and (sizes > image).any():
        raise ValueError(
            f"this family does not resize, so no photo can exceed its image_size of {image}; "
            f"got a photo_size of {max(photos)}"
        )
    gains, paddings, _ = placements(sizes, image, resize)
    if normalized:
        gains, paddings = gains / image, paddings / image
    pairs = {PADDING: paddings, GAIN: gains}
    if clip == "before":
        pairs |= {EARLY_LOW: paddings, EARLY_HIGH: paddings + sizes * gains}
    if clip == "before" or (clip == "after" and photos):
        pairs |= {LATE_LOW: 0 * sizes, LATE_HIGH: sizes}
    return packed_frames(len(sizes), pairs)


@functools.lru_cache(256)
def crops_for(photos: tuple[Pair, ...], image: Pair, resize: Resize, stride: int) -> NumPyArray:
    """A MaskArgs' `crops`. Prototypes are enlarged until the photo's edges fall between samples."""
    sizes = np.array(photos or [image], INT64)
    # Whatever the way back for boxes, the photo lies on whole pixels.
    _, paddings, resized = placements(sizes, image, "center" if "center" in resize else resize)
    edges = np.hstack([paddings, resized]).astype(INT64)
    shrink = np.gcd(np.gcd.reduce(edges, axis=1, keepdims=True), stride)
    edges //= shrink
    crops = np.empty((len(sizes), CROP_COLUMNS), INT64)
    columns = {ZOOM: stride // shrink, START: edges[:, :2], LENGTH: edges[:, 2:], SIDE: sizes}
    for start, values in columns.items():
        crops[:, start : start + 2] = values[:, ::-1]
    return crops


@dataclass(frozen=True, init=False)
class Letterbox:
    """A photo scaled to fit a network's input, with its shape kept and the rest padded.

    Args:
        photo_size: The photo itself, as an array, a tensor or a PIL image; or its (height, width).
        image_size: The network's input, as (height, width) or one number.
        align: "center" is Ultralytics' rule: the photo's sides are rounded, and each axis has its
            own ratio. "corner" is YOLOX's: the padding is right and below, and there is one ratio.
        stride: For a dynamic export: pad only to a multiple of this. The attribute `image_size`
            is then the smaller input.

    Attributes:
        resized: The (height, width) to resize the photo to.
        padding: Pixels above it, and to its left.
        gain: Input pixels to a pixel of the photo, down and across.

    >>> box = Letterbox((300, 400), 640)
    >>> box.resized, box.padding
    ((480, 640), (80, 0))
    >>> box.undo([[0, 80, 320, 320]]).tolist()
    [[0.0, 0.0, 200.0, 150.0]]
    """

    photo_size: tuple[int, int]
    image_size: tuple[int, int]
    align: Align
    resized: tuple[int, int]
    padding: tuple[int, int]
    gain: tuple[float, float]

    @uncompiled
    def __init__(
        self,
        photo_size: Photo,
        image_size: Size,
        *,
        align: Align = "center",
        stride: int | None = None,
    ) -> None:
        photo, image = size_of(photo_size), checks.size("image_size", image_size)
        found = placements([photo], image, checks.choice("align", align, get_args(Align)))
        if stride is not None:
            if any(side % checks.count("stride", stride) for side in image):
                raise ValueError(
                    f"image_size must be a multiple of the stride {stride}; got {image}"
                )
            spare = (-found.resized[0] % stride).astype(int)
            image = checks.size("image_size", found.resized[0] + spare)
            found = found._replace(paddings=spare[None] // 2 * (align == "center"))
        vars(self).update(
            photo_size=photo,
            image_size=image,
            align=align,
            resized=tuple(map(int, found.resized[0])),
            padding=tuple(map(int, found.paddings[0])),
            gain=tuple(found.gains[0].tolist()),
        )

    @overload
    def apply(self, boxes: HostData) -> NumPyArray: ...
    @overload
    def apply(self, boxes: Kind) -> Kind: ...
    def apply(self, boxes: ArrayLike) -> AnyArray:
        """From the photo's pixels to the input's.

        Args:
            boxes: (..., 4) x1, y1, x2, y2, or (..., 2) points. A GPU's go by way of the host.

        >>> Letterbox((300, 400), 640).apply([[0, 0], [200, 150]]).tolist()
        [[0.0, 80.0], [320.0, 320.0]]
        """
        return self._move(boxes, back=False)

    @overload
    def undo(self, boxes: HostData) -> NumPyArray: ...
    @overload
    def undo(self, boxes: Kind) -> Kind: ...
    def undo(self, boxes: ArrayLike) -> AnyArray:
        """From the input's pixels to the photo's. Under "center" they are clipped to the photo.

        Args:
            boxes: As for `apply`.

        >>> Letterbox((300, 400), 640).undo([0, 0, 320, 320]).tolist()
        [0.0, 0.0, 200.0, 150.0]
        """
        return self._move(boxes, back=True)

    @uncompiled
    def _move(self, boxes: ArrayLike, back: bool) -> AnyArray:
        with backend_for([("boxes", boxes)]) as backend:
            given = backend.download(backend.view("boxes", boxes))
            if given.shape == (0,):
                given = given.reshape(0, 4)
            if given.shape[-1:] not in ((2,), (4,)):
                raise ValueError(f"boxes must have shape (..., 4) or (..., 2); got {given.shape}")
            check_memory(given.size, 24, "coordinates")
            gain, padding, limit = (
                np.tile(np.array(pair[::-1], float), given.shape[-1] // 2)
                for pair in (self.gain, self.padding, self.photo_size)
            )
            moved: Any = (given - padding) / gain if back else given * gain + padding
            if back and self.align == "center":
                moved = np.clip(moved, 0, limit)
            result: AnyArray = backend.result(moved.astype(precision(given)))
            return result
