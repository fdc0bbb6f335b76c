"""Boxes in augmented images. A *view* is a 2 x 3 matrix from a photo to the network's input."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from ._core.batch import ANY_FLAT, ANY_UNITS, Validity
from ._core.types import FLOAT32, FLOAT64, INT64, NOT_WHOLE, Array, DType, NumPyArray, record
from ._core.views import Moved, Recipe, Views, count_boxes, draw_view, write_boxes
from ._inputs.arrays import precision, whole_numbers
from ._inputs.backend import Backend
from ._inputs.batch import RaggedBatch, Reader, units_on
from ._inputs.devices import to_host
from ._util import checks
from ._util.faults import warn
from ._util.kinds import AnyArray, ArrayLike, BatchLike, HostData, Kind, Numbers, Size
from ._util.torch_compat import uncompiled
from .targets import Augmented, Transformed

Keep: TypeAlias = Literal["overlap", "center"]

_OWN_IMAGES = np.empty(0, INT64)
_MOST_ZOOM, _LARGEST_ENTRY = 1000, 1e15
_BOX_WORK, _DRAW_WORK = 50, 2000  # beside writing one value


@functools.cache
def any_box(dtype: DType, units: int) -> Validity:
    """Flat boxes pass, and so does every whole label: none stands for the background yet."""
    reserved: dict[str, Any] = dict.fromkeys(("least_label", "background", "ignore"), NOT_WHOLE)
    return Validity(dtype.type(0), flat=ANY_FLAT, units=units, **reserved)


class _Call:
    """Gather a batch, count each view's boxes, and write them. A GPU is waited for once."""

    def __init__(self, backend: Backend, batch: RaggedBatch) -> None:
        self.backend, self.batch = backend, batch
        raw = batch.read(Reader(backend), FLOAT64)
        self.images = raw.images
        self.padded_to = 0 if raw.joined or batch.is_list else raw.boxes.width
        self.work = _BOX_WORK * (1 + raw.rows // max(raw.images, 1))  # of one view
        given = batch.box_views  # An empty image's dtype is often an accident.
        self.dtype = precision(*([view for view in given if view.size] or given))

    def gather(self, views: int, units: int) -> None:
        self.valid, kernels = any_box(self.dtype, units), self.backend.kernels
        self.tally = self.backend.upload(np.zeros(1 + 2 * views, INT64))  # see `count_boxes`
        self.gt = kernels.gather_boxes(self.batch.raw, self.valid, self.tally, None, False)

    def results(self, views: Views) -> list[Any]:
        """The fields of a `Moved`, once the views' boxes are counted."""
        backend, count = self.backend, len(self.tally) // 2
        tally = backend.download(self.tally)
        if word := tally.item(0):
            self.batch.announce(word, self.valid)
        if np.count_nonzero(strays := tally[1 + count :]):
            _judge_strays(strays)
        offsets = tally[: 1 + count].cumsum()
        rows = offsets.item(-1)
        layouts = [((rows, 4), self.dtype), ((count,), INT64), ((rows,), INT64), ((rows,), FLOAT32)]
        layouts.append(((0 if self.batch.labels is None else rows,), INT64))
        results, out = backend.new_outputs(layouts)
        arguments = views, self.gt, backend.upload(offsets), record(Moved, out)
        backend.kernels.for_rows(write_boxes, count, *arguments, work=self.work)
        return results


def _judge_strays(strays: NumPyArray) -> None:
    """An annotation may lie outside its photo, but not in many of the photos."""
    images = np.flatnonzero(strays)
    cause = "photo_sizes must be each photo's (height, width), and the boxes in its pixels"
    if len(images) >= max(3, len(strays) / 10):
        raise ValueError(
            f"{len(images)} of {len(strays)} images have a box wholly outside the photo, the first "
            f"being image {images[0]}; {cause}"
        )
    warn(f"a box that lies wholly outside its photo is left out; {cause}")


@overload
def transform_boxes(
    boxes: HostData,
    matrices: ArrayLike,
    image_size: Size,
    counts: HostData | None = None,
    *,
    source: ArrayLike | None = None,
    windows: ArrayLike | None = None,
    keep: Keep = "overlap",
    min_visible: float = 0.0,
    min_side: float = 0.0,
) -> Transformed[NumPyArray]: ...
@overload
def transform_boxes(
    boxes: Kind | Sequence[Kind],
    matrices: ArrayLike,
    image_size: Size,
    counts: ArrayLike | None = None,
    *,
    source: ArrayLike | None = None,
    windows: ArrayLike | None = None,
    keep: Keep = "overlap",
    min_visible: float = 0.0,
    min_side: float = 0.0,
) -> Transformed[Kind]: ...
@uncompiled
def transform_boxes(
    boxes: BatchLike,
    matrices: ArrayLike,
    image_size: Size,
    counts: ArrayLike | None = None,
    *,
    source: ArrayLike | None = None,
    windows: ArrayLike | None = None,
    keep: Keep = "overlap",
    min_visible: float = 0.0,
    min_side: float = 0.0,
) -> Transformed[AnyArray]:
    """The boxes in each of V views: the hulls of their moved corners, clipped to the input.

    A box that has no area, before or after, is left out.

    Args:
        boxes: Corners, in any form that an `Assigner` takes.
        matrices: (V, 2, 3), or one (2, 3) for all views. Each takes (x, y, 1) on a photo to (x, y)
            in the input. Coordinates count pixel edges, as boxes do.
        image_size: The network's input: (height, width), or one number for both.
        counts: (B,) boxes per image. For a padded array it may be a boolean (B, N) mask.
        source: (V,) the image that each view shows. By default view v shows image v.
        windows: (V, 4) corners of the part of the input that each view fills, as in a mosaic.
        keep: "overlap" keeps a box of which any part is visible, and "center" one whose centre is.
        min_visible: The least share of a box's hull that must be visible.
        min_side: The least width and height of a clipped box, in the input's pixels.

    Returns:
        The kept boxes, view by view.

    >>> zoom = [[2, 0, -20], [0, 2, 0]]
    >>> moved = transform_boxes([[0, 0, 4, 4], [5, 5, 15, 10]], zoom, image_size=100)
    >>> moved.boxes.tolist(), moved.rows.tolist(), moved.visible.tolist()
    ([[0.0, 10.0, 10.0, 20.0]], [1], [0.5])
    """
    size = checks.size("image_size", image_size)
    filters = (
        checks.choice("keep", keep, ("overlap", "center")) == "center",
        np.float32(checks.not_negative("min_visible", min_visible, 1)),
        np.float32(checks.not_negative("min_side", min_side)),
    )
    batch = RaggedBatch(boxes, None, counts)
    with batch.backend_for([]) as backend:
        call = _Call(backend, batch)
        shown = _OWN_IMAGES if source is None else _checked_source(source, call.images)
        count = call.images if source is None else len(shown)
        tables = _checked_matrices(matrices, count), shown, _checked_windows(windows, count, size)
        arrays = [backend.upload(table.flatten()) for table in tables]
        views = record(Views, (*arrays, *filters, 1.0, 1.0, call.padded_to))
        call.gather(count, ANY_UNITS)
        backend.kernels.for_rows(count_boxes, count, views, call.gt, call.tally, work=call.work)
        return Transformed(*call.results(views)[:4])


def _checked_source(source: Any, images: int) -> NumPyArray:
    shown = to_host("source", source)
    if shown.ndim != 1 or shown.dtype == bool:
        raise ValueError(f"source must be (V,) numbers of images; got {shown.dtype} {shown.shape}")
    shown = whole_numbers("source", shown)
    for view in np.flatnonzero((shown < 0) | (shown >= images)):
        raise ValueError(f"source[{view}] is {shown[view]}, but boxes has {images} images")
    return shown


def _for_each_view(name: str, value: Any, count: int, *shape: int) -> NumPyArray:
    table = to_host(name, value).astype(FLOAT64, copy=False)
    if table.shape not in (shape, (count, *shape)) and (count or table.size):
        raise ValueError(
            f"{name} must have shape {(count, *shape)}, with one for each image or each entry of "
            f"source; got {table.shape}"
        )
    table = np.broadcast_to(table if count else 0.0, (count, *shape))
    for view in np.argwhere(~(abs(table) <= _LARGEST_ENTRY))[:, 0]:
        raise ValueError(
            f"{name}[{view}] must be finite (within {_LARGEST_ENTRY:.0e}); "
            f"got {table[view].tolist()}"
        )
    return table


def _checked_matrices(matrices: Any, count: int) -> NumPyArray:
    table = _for_each_view("matrices", matrices, count, 2, 3)
    straight, crossed = table[:, 0, 0] * table[:, 1, 1], table[:, 0, 1] * table[:, 1, 0]
    for view in np.flatnonzero(abs(straight - crossed) <= 1e-6 * abs(straight)):
        raise ValueError(
            f"matrices[{view}] is singular, so it takes the photo to a line or a point; "
            f"got {table[view].tolist()}"
        )
    return table


def _checked_windows(windows: Any, count: int, size: tuple[int, int]) -> NumPyArray:
    """Clipped to the input."""
    if windows is None:
        return np.array([0, 0, *size[::-1]], FLOAT64)
    table = _for_each_view("windows", windows, count, 4)
    for view in np.argwhere(table[:, 2:] < table[:, :2])[:, 0]:
        raise ValueError(f"windows[{view}] must be x1, y1, x2, y2; got {table[view].tolist()}")
    return table.clip(0, size[::-1] * 2)


@dataclass(frozen=True)
class Augmenter:
    """Draws a view of each photo, as SSD, RT-DETR and D-FINE do, and moves the boxes into it.

    By default that is torchvision's RandomZoomOut, RandomIoUCrop and RandomHorizontalFlip, and then
    a stretch. It has no state, so threads and workers may share it. None turns a step off.

    Args:
        image_size: The network's input: (height, width), or one number for both.
        zoom_out: Half of the photos are put on a canvas that is between these times their size.
        min_ious: One of these is drawn. The crop must then have that IoU with a box whose centre
            it holds. 1 stands for no crop.
        flip: The probability of swapping left and right.
        degrees: The most that the crop is turned, either way.
        min_side: The least width and height of a kept box, in the input's pixels.
        normalized: Whether the boxes come out in fractions of the input, for priors that are.

    >>> augment = Augmenter(100, zoom_out=None, min_ious=None, flip=1)
    >>> augment([[0, 0, 50, 100]], photo_sizes=(200, 200), seeds=[7]).boxes.tolist()
    [[75.0, 0.0, 100.0, 50.0]]
    """

    image_size: Size
    _: KW_ONLY
    zoom_out: Sequence[float] | None = (1, 4)
    min_ious: Numbers | None = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
    flip: float | None = 0.5
    degrees: float | None = 0
    min_side: float | None = 1
    normalized: bool = False

    def __post_init__(self) -> None:
        zooms = checks.floats("zoom_out", (1, 1) if self.zoom_out is None else self.zoom_out)
        if len(zooms) != 2 or not 1 <= zooms[0] <= zooms[1] <= _MOST_ZOOM:
            raise ValueError(
                f"zoom_out must be (least, most), from 1 to {_MOST_ZOOM}; got {self.zoom_out!r}"
            )
        ious = checks.floats("min_ious", 1 if self.min_ious is None else self.min_ious)
        if not ious or not all(0 <= iou <= 1 for iou in ious):
            raise ValueError(f"min_ious must be one or more numbers from 0 to 1; got {ious}")
        vars(self).update(
            image_size=checks.size("image_size", self.image_size),
            zoom_out=zooms,
            min_ious=ious,
            flip=checks.not_negative("flip", self.flip or 0, 1),
            degrees=checks.not_negative("degrees", self.degrees or 0, 180),
            min_side=checks.not_negative("min_side", self.min_side or 0),
            normalized=checks.flag("normalized", self.normalized),
        )

    @overload
    def __call__(
        self,
        boxes: HostData,
        labels: HostData | None = None,
        counts: HostData | None = None,
        *,
        photo_sizes: Size | ArrayLike,
        seeds: int | ArrayLike,
    ) -> Augmented[NumPyArray]: ...
    @overload
    def __call__(
        self,
        boxes: Kind | Sequence[Kind],
        labels: BatchLike | None = None,
        counts: ArrayLike | None = None,
        *,
        photo_sizes: Size | ArrayLike,
        seeds: int | ArrayLike,
    ) -> Augmented[Kind]: ...
    @uncompiled
    def __call__(
        self,
        boxes: BatchLike,
        labels: BatchLike | None = None,
        counts: ArrayLike | None = None,
        *,
        photo_sizes: Size | ArrayLike,
        seeds: int | ArrayLike,
    ) -> Augmented[AnyArray]:
        """One view of each image, with the boxes whose centres it shows.

        Args:
            boxes: Corners in the photos' pixels, in any form that an `Assigner` takes.
            labels: Whole numbers, arranged like `boxes`.
            counts: (B,) boxes per image. For a padded array it may be a boolean (B, N) mask.
            photo_sizes: (B, 2) heights and widths, or one size for all photos.
            seeds: (B,) integers, such as epoch * len(data) + index. An image's view depends on its
                own seed, size and boxes, and on nothing else.

        Returns:
            The kept boxes and their labels, and the matrices with which to warp the photos.

        >>> batch = Augmenter(300)([[[8, 8, 90, 90]], []], [[7], []], photo_sizes=99, seeds=[0, 1])
        >>> batch.labels.tolist(), batch.counts.tolist(), batch.warp_matrices.shape
        ([7], [1, 0], (2, 2, 3))
        """
        min_ious, window, numbers, filters = _tables(self)
        batch = RaggedBatch(boxes, labels, counts)
        with batch.backend_for([]) as backend:
            call = _Call(backend, batch)
            photos, least_side = _checked_photos(photo_sizes, seeds, call.images)
            both, (matrices, warps) = backend.new_outputs([((call.images, 2, 3), FLOAT64)] * 2)
            tables: tuple[Array, ...] = matrices, *map(backend.resident, (_OWN_IMAGES, window))
            views = record(Views, (*tables, *filters, call.padded_to))
            recipe = record(Recipe, (backend.resident(min_ious), *numbers))
            call.gather(call.images, units_on(least_side))
            arguments = recipe, backend.upload(photos), warps, views, call.gt, call.tally
            backend.kernels.for_rows(
                draw_view, call.images, *arguments, work=_DRAW_WORK + call.work
            )
            *moved, classes = call.results(views)
        parts: list[Any] = [*moved, None if labels is None else classes, *both]
        return Augmented(*parts)


@functools.lru_cache(64)
def _tables(own: Any) -> tuple[NumPyArray, NumPyArray, tuple[float, ...], tuple[Any, ...]]:
    """An Augmenter's IoUs and its one window, and the numbers of its `Recipe` and `Views`."""
    sides = float(own.image_size[1]), float(own.image_size[0])
    filters = (
        True,
        np.float32(0),
        np.float32(own.min_side),
        *(sides if own.normalized else (1.0, 1.0)),
    )
    numbers = *own.zoom_out, own.flip, own.degrees, *sides
    return np.array(own.min_ious), np.array([0, 0, *sides]), numbers, filters


def _checked_photos(photo_sizes: Any, seeds: Any, images: int) -> tuple[NumPyArray, int]:
    """Each photo's height, width and seed, flat; and the least side."""
    if isinstance(seeds, list | tuple) and all(type(seed) is int for seed in seeds):
        seeds = np.array([seed % 2**64 for seed in seeds], np.uint64)  # NumPy might choose floats.
    sizes, seeds = to_host("photo_sizes", photo_sizes), to_host("seeds", seeds)
    photos = np.empty((images, 3), INT64)
    if sizes.shape not in ((images, 2), (2,), ()) and (images or sizes.size):
        raise ValueError(
            f"photo_sizes must be one (height, width), or one for each of {images} images; "
            f"got shape {sizes.shape}"
        )
    if seeds.size != images or seeds.ndim > 1:
        raise ValueError(
            f"seeds must have one integer for each of {images} images; got shape {seeds.shape}"
        )
    if not images:
        return photos.ravel(), 0
    if seeds.dtype.kind not in "iu":
        raise TypeError(f"seeds must be integers of up to 64 bits; got dtype {seeds.dtype}")
    least = sizes.min()
    if sizes.dtype.kind not in "iu" or least < 1 or sizes.max() >= 2**31:
        for image, size in enumerate(np.broadcast_to(sizes, (images, 2)).tolist()):
            checks.size(f"photo_sizes[{image}]", size)
    photos[:, :2], photos[:, 2] = sizes, seeds
    return photos.ravel(), least
