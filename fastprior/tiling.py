"""A large photo as overlapping tiles: its labels for each tile, and one set of detections back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np

from ._core.batch import PIXELS
from ._core.types import FLOAT64, INT64, NONE, NumPyArray
from ._inputs.arrays import box_view, checked_threshold, class_view, host_offsets, precision
from ._inputs.batch import RaggedBatch, Reader, units_on
from ._inputs.devices import backend_for, named_backend, to_host
from ._util import checks
from ._util.kinds import AnyArray, ArrayLike, HostData, Kind, Size
from ._util.memory import check_memory
from ._util.torch_compat import uncompiled
from .boxes import box_iou
from .cpu.tiling import link_groups
from .overlaps import box_pairs
from .targets import Detections, MaskDetections, Transformed
from .views import Keep, any_box, transform_boxes

Found = TypeVar("Found", bound=Detections[Any])
_HOST = named_backend("cpu")
_BYTES_PER_TILE = 100
_SEAM_REACH = 0.05  # of a box's side: how far a detector may stop short of the edge that cuts it


@dataclass(frozen=True)
class Tiling:
    """Tiles of one size that cover a photo. It works on the host, and copies from and to a GPU.

    The last tile of a row or a column is moved back to end at the photo's edge. Where the photo is
    smaller than a tile, so are the windows.

    Args:
        photo_size: (height, width), or one number for both.
        tile_size: Likewise.
        overlap: The least share of a tile's side that it has in common with its neighbour.

    >>> Tiling((500, 1000), 640).windows.tolist()
    [[0, 0, 640, 500], [360, 0, 1000, 500]]
    """

    photo_size: Size
    tile_size: Size
    overlap: float = 0.2

    def __post_init__(self) -> None:
        overlap = checks.number("overlap", self.overlap)
        if not 0 <= overlap < 1:
            raise ValueError(
                f"overlap is a share of a tile's side, from 0 to below 1; got {self.overlap!r}"
            )
        sizes = {name: checks.size(name, vars(self)[name]) for name in ("photo_size", "tile_size")}
        vars(self).update(sizes, overlap=overlap)
        check_memory(len(self), _BYTES_PER_TILE, "tiles")

    def __len__(self) -> int:
        return len(self._axis(0)[0]) * len(self._axis(1)[0])

    def _axis(self, axis: int) -> tuple[range, int, int]:
        """Where the tiles would start if none were moved back, the last start, and their side."""
        photo, tile = (vars(self)[name][axis] for name in ("photo_size", "tile_size"))
        step, last = max(tile - round(self.overlap * tile), 1), max(photo - tile, 0)
        return range(0, last + step, step), last, photo - last

    @property
    def windows(self) -> NumPyArray:
        """(T, 4) int64 corners, row by row. A tile is `photo[y1:y2, x1:x2]`."""
        (tops, last_top, height), (lefts, last_left, width) = self._axis(0), self._axis(1)
        x, y = np.meshgrid(np.minimum(lefts, last_left), np.minimum(tops, last_top))
        return np.stack([x, y, x + width, y + height], -1).reshape(-1, 4)

    @overload
    def split(
        self,
        boxes: HostData,
        *,
        keep: Keep = "overlap",
        min_visible: float = 0.0,
        min_side: float = 0.0,
    ) -> Transformed[NumPyArray]: ...
    @overload
    def split(
        self,
        boxes: Kind,
        *,
        keep: Keep = "overlap",
        min_visible: float = 0.0,
        min_side: float = 0.0,
    ) -> Transformed[Kind]: ...
    @uncompiled
    def split(
        self,
        boxes: ArrayLike,
        *,
        keep: Keep = "overlap",
        min_visible: float = 0.0,
        min_side: float = 0.0,
    ) -> Transformed[AnyArray]:
        """The photo's (N, 4) `boxes` in each tile's pixels, for training.

        `keep`, `min_visible` and `min_side` are as in `transform_boxes`.

        >>> parts = Tiling((500, 1000), 640).split([[600, 0, 700, 50]])
        >>> parts.boxes.tolist(), parts.counts.tolist(), parts.rows.tolist()
        ([[600.0, 0.0, 640.0, 50.0], [240.0, 0.0, 340.0, 50.0]], [1, 1], [0, 0])
        """
        given, windows = _host_boxes(boxes), self.windows
        batch = RaggedBatch(given, None, None)
        batch.read(Reader(_HOST))
        batch.gather(_HOST, any_box(given.dtype, units_on(windows[-1, 2:].min())))
        # Each tile gets only the boxes that touch it, so the time does not grow as tiles x boxes.
        pairs = box_pairs(windows.astype(given.dtype), given)
        shifts = np.tile(np.eye(2, 3), (len(windows), 1, 1))
        shifts[:, :, 2] = -windows[:, :2]
        size, counts = windows[0, :1:-1].tolist(), np.bincount(pairs.first, minlength=len(windows))
        filters: dict[str, Any] = {"keep": keep, "min_visible": min_visible, "min_side": min_side}
        parts = transform_boxes(given[pairs.second], shifts, size, counts, **filters)
        rows = pairs.second[parts.rows]
        return Transformed(*_like(boxes, parts.boxes, parts.counts, rows, parts.visible))

    @overload
    def join(self, boxes: Found | Sequence[Found], *, threshold: float = 0.5) -> Found: ...
    @overload
    def join(
        self,
        boxes: HostData,
        scores: HostData,
        counts: HostData,
        *,
        classes: HostData | None = None,
        threshold: float = 0.5,
    ) -> tuple[NumPyArray, NumPyArray, NumPyArray]: ...
    @overload
    def join(
        self,
        boxes: Kind,
        scores: ArrayLike,
        counts: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        threshold: float = 0.5,
    ) -> tuple[Kind, Kind, Kind]: ...
    @uncompiled
    def join(
        self,
        boxes: ArrayLike | Detections | Sequence[Detections],
        scores: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        *,
        classes: ArrayLike | None = None,
        threshold: float = 0.5,
    ) -> Detections | tuple[AnyArray, AnyArray, AnyArray]:
        """The photo's detections from those of its tiles, with one box for each object.

        Two boxes from two tiles are one object if they overlap in the part that both tiles show.
        The best pairs are linked first, and two boxes of one tile never are. An object gets its
        best box that no tile's edge cuts, or else the hull of its boxes.

        Args:
            boxes: (N, 4) corners in each tile's own pixels, tile by tile. Or, in place of all four
                arrays, a `Detections` with an image for each tile, or a list of them in turn.
            scores: (N,). Equal scores go to the lower index.
            counts: (T,) boxes per tile.
            classes: (N,) integers. Boxes of different classes are never linked.
            threshold: The IoU that two boxes must exceed, once both are clipped to that part.

        Returns:
            For `Detections`, those of one image. For arrays, as `merge_boxes`: the (K, 4) boxes on
            the photo, best first; the (K,) rows whose scores and classes they have; and (N,) for
            each row the box that holds it, or -1 if it is not finite or its score is NaN.

        >>> tiling, parts = Tiling((500, 1000), 640), [[600, 0, 640, 50], [240, 0, 340, 50]]
        >>> tiling.join(parts, [0.9, 0.8], counts=[1, 1])
        (array([[600.,   0., 700.,  50.]]), array([1]), array([0, 0]))
        """
        threshold = checked_threshold("threshold", threshold)
        found: Any = boxes if isinstance(boxes, list | tuple) else [boxes]
        if found and isinstance(found[0], Detections):
            if not (scores is None and counts is None and classes is None):
                raise TypeError("Detections have their own scores, counts and classes")
            return _joined_detections(self.windows, found, threshold)
        if scores is None or counts is None:
            raise TypeError("join takes Detections, or boxes with their scores and counts")
        joined = _joined(self.windows, _host_boxes(boxes), scores, counts, classes, threshold)
        hulls, kept, group = _like(boxes, *joined[:3])
        return hulls, kept, group


def _host_boxes(boxes: Any) -> NumPyArray:
    view = box_view(_HOST, "boxes", to_host("boxes", boxes))
    return np.ascontiguousarray(view, precision(view))


def _like(model: Any, *arrays: NumPyArray) -> list[Any]:
    with backend_for([("boxes", model)]) as backend:
        return list(map(backend.result, arrays))


def _joined_detections(windows: NumPyArray, found: Sequence[Any], threshold: float) -> Detections:
    kind: type[Detections] = type(found[0])
    if any(type(own) is not kind for own in found):
        raise TypeError(f"all tiles must have {kind.__name__}, as the first has")
    if kind is MaskDetections:
        raise TypeError(
            "masks on the whole photo would be too large. Pass boxes, scores and counts instead; "
            "the third result then says which masks make up each object"
        )
    parts = {
        name: np.concatenate([to_host(name, vars(own)[name]) for own in found])
        for name in list(vars(found[0]))[1:]
    }
    counts = np.concatenate([np.diff(to_host("offsets", own.offsets)) for own in found])
    boxes, kept, _, tiles = _joined(
        windows, _host_boxes(parts["boxes"]), parts["scores"], counts, parts["labels"], threshold
    )
    parts, origins = {name: part[kept] for name, part in parts.items()}, windows[tiles[kept], :2]
    if "points" in parts:
        parts["points"] += origins[:, None]
    if "rotated" in parts:  # Rotated boxes have no hull of their own kind, so the best one stays.
        parts["rotated"][:, :2] += origins
        parts["boxes"] += np.tile(origins, 2)
    else:
        parts["boxes"] = boxes
    return kind(*_like(found[0].boxes, np.array([0, len(kept)], INT64), *parts.values()))


def _joined(
    windows: NumPyArray, boxes: NumPyArray, scores: Any, counts: Any, classes: Any, threshold: float
) -> tuple[NumPyArray, NumPyArray, NumPyArray, NumPyArray]:
    """The results of `join`, and each row's tile."""
    offsets, scores = host_offsets(counts), to_host("scores", scores)
    if len(offsets) - 1 != len(windows):
        raise ValueError(f"there are {len(windows)} tiles, but detections for {len(offsets) - 1}")
    if offsets[-1] != len(boxes):
        raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {len(boxes)} rows")
    if scores.shape != (len(boxes),):
        raise ValueError(
            f"scores must have shape ({len(boxes)},), one for each box; got {scores.shape}"
        )
    if classes is not None:
        classes = class_view(_HOST, "classes", to_host("classes", classes), len(boxes))
    is_sound = np.isfinite(boxes).all(1) & ~np.isnan(scores)
    _check_frame(boxes[is_sound], windows[0, 2:])
    tiles = np.repeat(np.arange(len(windows)), np.diff(offsets))
    frames = windows.astype(boxes.dtype).take(tiles, 0)
    boxes = boxes + np.tile(frames[:, :2], 2)
    boxes[~is_sound] = np.nan  # They are then in no pair.

    leaders, compared = np.empty(len(boxes), INT64), _over_seams(windows, boxes, frames)
    link_groups(*_links(*compared, tiles, classes, threshold), tiles, len(windows), leaders)
    hulls = boxes.T.copy()
    for column, extreme in enumerate([np.fmin, np.fmin, np.fmax, np.fmax]):
        extreme.at(hulls[column], leaders, boxes[:, column])
    hulls = hulls.T.take(leaders, 0)

    # An inner edge of a tile cuts a box if the object, as all its boxes show it, reaches that edge.
    is_whole = ((hulls[:, :2] > frames[:, :2]) | (frames[:, :2] == 0)).all(1)
    is_whole &= ((hulls[:, 2:] < frames[:, 2:]) | (frames[:, 2:] == windows[-1, 2:])).all(1)
    # Each group keeps its first row in this order: the whole boxes, and then by score.
    order = np.argsort(-scores.astype(FLOAT64), kind="stable")
    order = order[is_sound[order]]
    places = np.arange(len(order)) + len(order) * ~is_whole[order]
    firsts = np.full(len(boxes), 2 * len(order))
    np.minimum.at(firsts, leaders[order], places)
    kept = order[firsts[leaders[order]] == places]
    numbers = np.full(len(boxes), NONE)
    numbers[leaders[kept]] = np.arange(len(kept))
    return np.where(is_whole[:, None], boxes, hulls).take(kept, 0), kept, numbers[leaders], tiles


def _check_frame(boxes: NumPyArray, tile: NumPyArray) -> None:
    """`tile` is a width and a height."""
    if 2 * np.count_nonzero((boxes[:, :2] > 1.5 * tile).any(1)) > len(boxes):
        raise ValueError(
            "most boxes lie far outside their tiles, but must be in each tile's own pixels; do not "
            "add the windows' corners"
        )
    are_small = units_on(tile.min()) == PIXELS and (boxes[:, 2:] - boxes[:, :2] < 1).all()
    if are_small and len(boxes) and 0 < boxes.max() <= 1.05:
        raise ValueError(
            "all boxes lie inside the first pixel, but must be in each tile's pixels; multiply "
            "fractions by the tile's size, or use a Postprocessor, which gives pixels"
        )


def _over_seams(
    windows: NumPyArray, boxes: NumPyArray, frames: NumPyArray
) -> tuple[NumPyArray, NumPyArray]:
    """Tiles that only touch have no part in which to compare boxes. So they grow by a pixel, and
    the boxes at their edges with them. An IoU there is that of the lengths along the seam."""
    for axis in range(2):
        starts, side = np.unique(windows[:, axis]), windows[0, 2 + axis]
        if len(starts) > 1 and starts[1] == side:
            boxes, frames = boxes.copy(), frames.copy()
            reach = 1 + _SEAM_REACH * (boxes[:, 2 + axis] - boxes[:, axis])
            for column, outward in (axis, -1), (2 + axis, 1):
                is_at_edge = outward * (frames[:, column] - boxes[:, column]) <= reach
                frames[:, column] += outward
                boxes[is_at_edge, column] = frames[is_at_edge, column]
    return boxes, frames


def _links(
    boxes: NumPyArray, frames: NumPyArray, tiles: NumPyArray, classes: Any, threshold: float
) -> tuple[NumPyArray, NumPyArray]:
    """The pairs of rows that may be one object, best first. `frames` are the rows' windows."""
    pairs = box_pairs(boxes, classes=classes)
    is_across = tiles[pairs.first] != tiles[pairs.second]
    first, second = pairs.first[is_across], pairs.second[is_across]
    # Each box is clipped to its own window and to the other's.
    parts = []
    for own, other in (first, second), (second, first):
        part = boxes.take(own, 0)
        for frame in frames.take(own, 0), frames.take(other, 0):
            np.maximum(part[:, :2], frame[:, :2], out=part[:, :2])
            np.minimum(part[:, 2:], frame[:, 2:], out=part[:, 2:])
        parts.append(part)
    ious = box_iou(parts[0], parts[1], aligned=True).astype(FLOAT64)
    passing = np.flatnonzero(ious > threshold)
    # Tiles that are diagonal neighbours share only a corner, which any two large objects fill.
    is_diagonal = (frames[first, 0] != frames[second, 0]) & (frames[first, 1] != frames[second, 1])
    order = passing[np.argsort((is_diagonal - ious)[passing], kind="stable")]
    return first[order], second[order]
