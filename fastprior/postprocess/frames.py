"""For each image of a batch, the way from the priors' units to the photo's pixels."""

import functools
import math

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
from .._core.types import FLOAT32, INT64, NumPyArray
from .family import Clip
from .letterbox import Resize, placements

Pair = tuple[int, int]


@functools.lru_cache(256)
def frames_for(
    photos: tuple[Pair, ...], image: Pair, normalized: bool, resize: Resize, clip: Clip
) -> NumPyArray:
    """A PostprocessArgs' `frames`."""
    sizes = np.array(photos or [image], float)
    if resize == "none" and (sizes > image).any():
        raise ValueError(
            f"this family does not resize, so no photo can exceed its image_size of {image}; "
            f"got a photo_size of {max(photos)}"
        )
    gains, paddings, _ = placements(sizes, image, resize)
    if normalized:
        gains, paddings = gains / image, paddings / image
    columns = {PADDING: paddings, GAIN: gains}
    if clip == "before":
        columns |= {EARLY_LOW: paddings, EARLY_HIGH: paddings + sizes * gains}
    if clip == "before" or (clip == "after" and photos):
        columns |= {LATE_LOW: 0 * sizes, LATE_HIGH: sizes}
    frames = np.full((len(sizes), FRAME_COLUMNS), math.inf, FLOAT32)
    frames[:, EARLY_LOW:EARLY_HIGH] = frames[:, LATE_LOW:LATE_HIGH] = -math.inf
    for start, values in columns.items():
        frames[:, start : start + 2] = values[:, ::-1]
    return frames


@functools.lru_cache(256)
def crops_for(photos: tuple[Pair, ...], image: Pair, resize: Resize, stride: int) -> NumPyArray:
    """A MaskArgs' `crops`. Prototypes are enlarged until the photo's edges fall between samples."""
    sizes = np.array(photos or [image], INT64)
    _, paddings, resized = placements(sizes, image, resize)
    edges = np.hstack([paddings, resized]).astype(INT64)
    shrink = np.gcd(np.gcd.reduce(edges, axis=1, keepdims=True), stride)
    edges //= shrink
    crops = np.empty((len(sizes), CROP_COLUMNS), INT64)
    columns = {ZOOM: stride // shrink, START: edges[:, :2], LENGTH: edges[:, 2:], SIDE: sizes}
    for start, values in columns.items():
        crops[:, start : start + 2] = values[:, ::-1]
    return crops
