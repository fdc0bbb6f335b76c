"""Results with several parts. Their arrays are of the inputs' kind, on the inputs' device."""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from ._core.types import INT64, Array, NumPyArray
from ._inputs.devices import backend_for, named_backend, to_host
from ._util import checks
from ._util.kinds import AnyArray, ArrayLike, Part
from ._util.torch_compat import uncompiled


class Origin(NamedTuple):
    """What a loss must know of the assigner that made a result, and the arrays do not show.

    Each is None in a result that the user has put together.
    """

    coding: str | None = None  # of `targets`
    priors: int | None = None  # how many each image has
    background: int | None = None


_UNKNOWN = Origin()


class _Result:
    """Pickles Numba's device arrays, which cannot pickle themselves, by way of the host."""

    # The origin is no field, so that `vars(result)` holds only arrays.
    __slots__ = ("__dict__", "__weakref__", "_origin")

    def __getstate__(self) -> dict[str, tuple[Any, bool]]:
        state: dict[str, tuple[Any, bool]] = {"_origin": (origin_of(self), False)}
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            on_device = hasattr(value, "__cuda_ndarray__")
            state[field.name] = to_host(field.name, value) if on_device else value, on_device
        return state

    def __setstate__(self, state: dict[str, tuple[Any, bool]]) -> None:
        for name, (value, on_device) in state.items():
            with named_backend("cuda" if on_device else "cpu") as backend:
                object.__setattr__(self, name, backend.result(value) if on_device else value)


Result = TypeVar("Result", bound=_Result)


def with_origin(result: Result, origin: Origin) -> Result:
    object.__setattr__(result, "_origin", origin)
    return result


def origin_of(result: _Result) -> Origin:
    return getattr(result, "_origin", _UNKNOWN)


class _Ragged(_Result, Generic[Part]):
    """The first field is `offsets`, and the others have a row for each item."""

    offsets: Part
    _by_image: ClassVar[tuple[str, ...]] = ()  # the fields that have one for each image instead

    @property
    @uncompiled
    def counts(self) -> Part:
        """Rows per image."""
        return cast(Part, _like(self.offsets, np.diff(to_host("offsets", self.offsets))))

    def __len__(self) -> int:
        return len(cast(Array, self.offsets)) - 1

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    @uncompiled
    def __getitem__(self, image: int) -> Self:
        """One image's rows, as views."""
        image = operator.index(image)
        if not -len(self) <= image < len(self):
            raise IndexError(f"image {image} is outside a batch of {len(self)}")
        image %= len(self)
        start, stop = to_host("offsets", cast(Array, self.offsets)[image : image + 2]).tolist()
        return self._with_rows(np.array([0, stop - start], INT64), lambda part: part[start:stop])

    def _with_rows(self, offsets: NumPyArray, take: Callable[[Any], Any]) -> Self:
        parts = list(vars(self).items())[1:]
        rows = (
            part if part is None or name in self._by_image else take(part) for name, part in parts
        )
        kind: Any = type(self)
        return cast(Self, with_origin(kind(_like(self.offsets, offsets), *rows), origin_of(self)))


@dataclass(frozen=True, eq=False)
class Targets(_Result, Generic[Part]):
    """One entry for every prior of every image. A single image has no batch axis.

    Attributes:
        matched: (B, P) int32. The box's row within its image, -1 for background, -2 for ignored.
        labels: (B, P). The box's label, or the Assigner's `background` or `ignore`.
        deltas: (B, P, 4). The box relative to the prior; 0 where there is no box.

    >>> targets = Assigner([[0, 0, 4, 4], [4, 0, 8, 4]], variances=1)([[1, 0, 5, 4]])
    >>> targets.matched.tolist(), targets.deltas[0].tolist()
    ([0, -1], [0.25, 0.0, 0.0, 0.0])
    """

    matched: Part
    labels: Part
    deltas: Part


@dataclass(frozen=True, eq=False)
class SparseTargets(_Ragged[Part]):
    """One row for every prior that is not background, by image and then by prior.

    Attributes:
        offsets: (B + 1,) int64. Image i has rows offsets[i] to offsets[i + 1].
        prior: (R,) int32. The prior's index.
        matched, labels, deltas: (R,), (R,) and (R, 4), as in `Targets`.

    >>> assigner = Assigner([[0, 0, 4, 4], [4, 0, 8, 4]], variances=1)
    >>> [image.prior.tolist() for image in assigner.sparse([[], [[4, 0, 8, 3]]])]
    [[], [1]]
    """

    offsets: Part
    prior: Part
    matched: Part
    labels: Part
    deltas: Part


@dataclass(frozen=True, eq=False)
class Assignment(_Result, Generic[Part]):
    """One entry for every prior of every image. A single image has no batch axis.

    Attributes:
        matched: (B, P) int32. The box's row within its image, -1 for background, -2 for ignored.
        labels: (B, P) int64. The box's label, or the assigner's `background` or `ignore`.
        quality: (B, P) float32. What the assigner's loss wants beside the label.
        targets: (B, P, 4) float32 in the assigner's `coding`, 0 where there is no box; or None.

    >>> found = MaxIoUAssigner([[0, 0, 4, 4], [4, 0, 8, 4]])([[0, 0, 4, 2]], [7])
    >>> found.labels.tolist(), found.quality.tolist()
    ([7, -1], [0.5, 0.0])
    """

    matched: Part
    labels: Part
    quality: Part
    targets: Part | None = None


@dataclass(frozen=True, eq=False)
class SparseAssignment(_Ragged[Part]):
    """One row for every prior that is not background, by image and then by prior.

    Attributes:
        offsets: (B + 1,) int64. Image i has rows offsets[i] to offsets[i + 1].
        prior: (R,) int32. The prior's index.
        matched, labels, quality, targets: As in `Assignment`, with R rows.

    >>> found = MaxIoUAssigner([[0, 0, 4, 4], [4, 0, 8, 4]]).sparse([[4, 0, 8, 2]], [7])
    >>> found[0].prior.tolist(), found[0].labels.tolist()
    ([1], [7])
    """

    offsets: Part
    prior: Part
    matched: Part
    labels: Part
    quality: Part
    targets: Part | None = None


@dataclass(frozen=True, eq=False)
class Detections(_Ragged[Part]):
    """One row for every detection, by image and then best first.

    Attributes:
        offsets: (B + 1,) int64. Image i has rows offsets[i] to offsets[i + 1].
        boxes: (R, 4), in the priors' units.
        scores: (R,).
        labels: (R,) int64. The column of the score.
        prior: (R,) int32. The prior that the box was decoded from; without priors, its row.

    >>> scores = [[[0.0]], [[0.9]]]  # two images, one prior, one class
    >>> found = detect([[0, 0, 4, 4]], np.zeros((2, 1, 4)), scores, background=None, variances=1)
    >>> found.counts.tolist(), found[1].scores.tolist()
    ([0, 1], [0.9])
    """

    offsets: Part
    boxes: Part
    scores: Part
    labels: Part
    prior: Part

    @uncompiled
    def select(self, mask: ArrayLike) -> Self:
        """The rows where a boolean (R,) mask is set, as copies.

        >>> rows = np.array([[0, 0, 9, 9, 0.75, 2], [0, 0, 9, 9, 0.5, 7]])
        >>> found = Postprocessor("yolo-end2end")(rows)
        >>> found.select(found.labels == 7).scores.tolist()
        [0.5]
        """
        if isinstance(mask, slice):
            raise TypeError("mask must be a boolean for each row; got a slice")
        chosen, offsets = to_host("mask", mask), to_host("offsets", self.offsets)
        if chosen.shape != (offsets[-1],) or (chosen.size and chosen.dtype != bool):
            raise ValueError(
                f"mask must be {offsets[-1]} booleans; got {chosen.dtype} of shape {chosen.shape}"
            )
        rows = np.flatnonzero(chosen)

        def take(part: Any) -> Any:
            if isinstance(part, list | tuple):
                return [part[row] for row in rows]
            if hasattr(part, "__cuda_ndarray__"):  # Numba's arrays take no list of rows.
                return _like(part, to_host("a part", part)[rows])
            return part[rows]

        return self._with_rows(np.searchsorted(rows, offsets).astype(INT64), take)

    @uncompiled
    def to_dicts(self) -> list[dict[str, Any]]:
        """For each image, a dict as torchvision's detectors give and torchmetrics takes.

        It has boxes, scores and labels, and any keypoints (R, K, 3), masks or rotated boxes. They
        are tensors in a program that has imported PyTorch.

        >>> found = Postprocessor("yolo-end2end")(np.array([[0, 0, 9, 9, 0.75, 2]]))
        >>> found.to_dicts()[0]["labels"].tolist()
        [2]
        """
        convert = sys.modules["torch"].as_tensor if "torch" in sys.modules else lambda part: part
        return [{name: convert(part) for name, part in image._named().items()} for image in self]

    @uncompiled
    def to_coco(
        self,
        image_ids: Sequence[int | str] | ArrayLike,
        category_ids: Sequence[int] | Mapping[int, int] | ArrayLike | None = None,
    ) -> list[dict[str, Any]]:
        """COCO's results, ready for `json.dump` or `loadRes`, with any keypoints or masks.

        Args:
            image_ids: One for each image.
            category_ids: One for each label. By default a label is its own.

        >>> found = Postprocessor("yolo-end2end")(np.array([[1, 2, 9, 9, 0.75, 1]]))
        >>> found.to_coco([139], category_ids=[1, 3])
        [{'image_id': 139, 'category_id': 3, 'bbox': [1.0, 2.0, 8.0, 7.0], 'score': 0.75}]
        """
        parts: dict[str, Any] = {
            name: to_host(name, part)
            for name, part in vars(self).items()
            if name not in self._by_image
        }
        images = [image._named() for image in replace(self, **parts)]
        return results(images, image_ids, category_ids)

    def _named(self) -> dict[str, Any]:
        return {"boxes": self.boxes, "scores": self.scores, "labels": self.labels}


@dataclass(frozen=True, eq=False)
class PointDetections(Detections[Part]):
    """`Detections` with landmarks.

    Attributes:
        offsets, boxes, scores, labels, prior: As in `Detections`.
        points: (R, K, 2) x and y, in the boxes' units.

    >>> outputs = np.zeros((1, 896, 16)), np.zeros((1, 896, 1))
    >>> Postprocessor("mediapipe-face", max_detections=3)(outputs).points.shape
    (3, 6, 2)
    """

    points: Part

    def _named(self) -> dict[str, Any]:
        points = to_host("points", self.points)
        keypoints = np.ones((*points.shape[:2], 3), points.dtype)
        keypoints[..., :2] = points
        if isinstance(self, PoseDetections):
            keypoints[..., 2] = to_host("visibility", self.visibility)
        return {**super()._named(), "keypoints": _like(self.offsets, keypoints)}


@dataclass(frozen=True, eq=False)
class PoseDetections(PointDetections[Part]):
    """`PointDetections` whose points may be hidden.

    Attributes:
        offsets, boxes, scores, labels, prior, points: As in `PointDetections`.
        visibility: (R, K), as the model gives it.

    >>> rows = np.array([[0, 0, 40, 40, 0.75, 0, 20, 10, 0.5]])
    >>> Postprocessor("yolo-end2end-pose", points=1)(rows).visibility.tolist()
    [[0.5]]
    """

    visibility: Part


@dataclass(frozen=True, eq=False)
class RotatedDetections(Detections[Part]):
    """`Detections` of rotated boxes.

    Attributes:
        offsets, scores, labels, prior: As in `Detections`.
        boxes: (R, 4), their upright hulls.
        rotated: (R, 5) cx, cy, w, h and an angle in "radians-cw".

    >>> found = Postprocessor("yolo-end2end-obb")(np.array([[50, 50, 40, 20, 0.75, 3, np.pi / 2]]))
    >>> found.boxes.round().tolist()
    [[40.0, 30.0, 60.0, 70.0]]
    """

    rotated: Part

    def _named(self) -> dict[str, Any]:
        return {**super()._named(), "rotated": self.rotated}


@dataclass(frozen=True, eq=False)
class MaskDetections(Detections[Part]):
    """`Detections` with masks.

    Attributes:
        offsets, boxes, scores, labels, prior: As in `Detections`.
        masks: (R, h, w) bool, in the boxes' frame. Where photos differ, h and w are the largest,
            and `found[image].masks` has that photo's own.
        mask_sizes: Each image's (h, w).

    >>> rows, prototypes = np.array([[0, 0, 40, 20, 0.75, 0, 1]]), np.ones((1, 1, 160, 160))
    >>> found = Postprocessor("yolo-end2end-seg", prototypes=1)([rows, prototypes], (320, 320))
    >>> found.masks.shape, int(found.masks.sum())
    ((1, 320, 320), 200)
    """

    masks: Part
    mask_sizes: tuple[tuple[int, int], ...]
    _by_image = ("mask_sizes",)

    @uncompiled
    def __getitem__(self, image: int) -> Self:
        own, (height, width) = super().__getitem__(image), self.mask_sizes[image]
        masks: Any = own.masks
        if masks.shape[1:] != (height, width) and hasattr(masks, "__cuda_ndarray__"):
            masks = _like(masks, to_host("masks", masks)[:, :height, :width])
        elif masks.shape[1:] != (height, width):
            masks = masks[:, :height, :width]
        return replace(own, masks=masks, mask_sizes=((height, width),))

    def _named(self) -> dict[str, Any]:
        return {**super()._named(), "masks": self.masks}


def _like(model: AnyArray, host: NumPyArray) -> Any:
    with backend_for([("offsets", model)]) as backend:
        return backend.result(host)


@dataclass(frozen=True, eq=False)
class Pairs(_Ragged[Part]):
    """Pairs of boxes that overlap. `pairs[image]` gives one image's, and `len` counts images.

    Attributes:
        offsets: (B + 1,) int64. Where each image's pairs start, then their total.
        first: (R,) int64. A row of the first boxes, counted over all images.
        second: (R,) int64. A row of the second boxes, likewise.
        overlap: (R,). Their value in `box_iou`.

    >>> pairs = box_pairs([[0, 0, 4, 4]] * 4, counts1=[1, 3])
    >>> pairs.offsets.tolist(), pairs[1].first.tolist(), pairs[1].second.tolist()
    ([0, 0, 3], [1, 1, 2], [2, 3, 3])
    """

    offsets: Part
    first: Part
    second: Part
    overlap: Part


@dataclass(frozen=True, eq=False)
class Transformed(_Result, Generic[Part]):
    """The boxes that are left in each of V views, by view and then in their first order.

    Attributes:
        boxes: (R, 4) corners in the input, in the given boxes' precision.
        counts: (V,) int64 boxes per view.
        rows: (R,) int64. Each box's row in the concatenated input, so that labels, masks and
            keypoints can follow. The rows of a padded array count with their padding.
        visible: (R,) float32. The share of the box's hull that is left after clipping.

    >>> moved = transform_boxes([[[0, 0, 4, 4]], [[0, 0, 9, 4]]], [[1, 0, -5], [0, 1, 0]], 100)
    >>> moved.counts.tolist(), np.array(["cat", "dog"])[moved.rows].tolist()
    ([0, 1], ['dog'])
    """

    boxes: Part
    counts: Part
    rows: Part
    visible: Part


@dataclass(frozen=True, eq=False)
class Augmented(Transformed[Part]):
    """`Transformed` boxes, with the view that was drawn for each of B images.

    Attributes:
        boxes, counts, rows, visible: As in `Transformed`.
        labels: (R,) int64, or None if none were given.
        matrices: (B, 2, 3) float64, from a photo to the input's pixels. They count pixel edges,
            as boxes do.
        warp_matrices: The same views for `cv2.warpAffine`, which counts pixel centres.

    >>> halved = Augmenter(50, zoom_out=None, min_ious=None, flip=0)([], photo_sizes=100, seeds=0)
    >>> halved.matrices[0, 0].tolist(), halved.warp_matrices[0, 0].tolist()
    ([0.5, 0.0, 0.0], [0.5, 0.0, -0.25])
    """

    labels: Part | None
    matrices: Part
    warp_matrices: Part


# Detections on the host as the entries of a COCO results file.


def results(
    images: Sequence[Mapping[str, NumPyArray]], image_ids: Any, category_ids: Any
) -> list[dict[str, Any]]:
    """`images` are as `Detections.to_dicts` gives them."""
    if not checks.is_list(image_ids) or len(ids := list(image_ids)) != len(images):
        raise ValueError(f"image_ids must be a list with one id for each of {len(images)} images")
    ids = [given if isinstance(given, str) else checks.label("image_ids", given) for given in ids]
    if not (category_ids is None or isinstance(category_ids, Mapping)):
        category_ids = dict(enumerate(category_ids))
    entries = []
    for image_id, image in zip(ids, images, strict=True):
        for row, (x1, y1, x2, y2) in enumerate(image["boxes"].tolist()):
            entry = {
                "image_id": image_id,
                "category_id": _category(int(image["labels"][row]), category_ids),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": float(image["scores"][row]),
            }
            if "keypoints" in image:
                entry["keypoints"] = image["keypoints"][row].ravel().tolist()
            if "masks" in image:
                entry["segmentation"] = _run_lengths(image["masks"][row])
            entries.append(entry)
    return entries


def _category(label: int, category_ids: Mapping[int, Any] | None) -> int:
    if category_ids is None:
        return label
    if label not in category_ids:
        raise ValueError(f"category_ids has no id for the label {label}")
    return checks.label("category_ids", category_ids[label])


def _run_lengths(mask: NumPyArray) -> dict[str, Any]:
    """Uncompressed RLE: down the columns, from a run of zeros. Empty columns are not transposed."""
    columns = np.flatnonzero(mask.any(axis=0))
    first, stop = (columns[0], columns[-1] + 1) if len(columns) else (0, 0)
    pixels = mask[:, first:stop].T.ravel()
    changes = np.flatnonzero(np.diff(pixels, prepend=False, append=False)) + first * len(mask)
    counts = np.diff(changes[changes < mask.size], prepend=0, append=mask.size)
    return {"size": list(mask.shape), "counts": counts.tolist()}
