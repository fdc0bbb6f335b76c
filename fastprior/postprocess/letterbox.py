"""Where a photo lies in a network's input, and boxes on their way there and back."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args, overload

import numpy as np

from .._backends.choose import backend_for
from .._core.types import NumPyArray
from .._inputs.arrays import precision
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind, Size
from .._util.memory import check_memory
from .photos import Photo, size_of

Align: TypeAlias = Literal["center", "corner"]
Resize: TypeAlias = Literal[
    "center", "corner", "center-unrounded", "corner-by-height", "stretch", "none"
]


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
