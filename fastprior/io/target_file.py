"""The target file: an .npz of sparse targets and all that is needed to use them."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import (
    BinaryIO,
    Literal,
    NamedTuple,
    Required,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    cast,
    get_args,
)

import numpy as np

from .._core.types import BACKGROUND, IGNORED, NumPyArray
from .._util import checks
from .._util.atomic import replacing
from .._util.kinds import FilePath, HostData, Resize
from .._util.memory import check_fits
from ..assign.assigner import RULES, Settings
from ..priors.prior_set import PriorSet, priors_arrays
from ..targets import SparseTargets, Targets
from .archives import checked_version, load_archive, priors_from, write_archive

FORMAT_VERSION = 2
_PLAIN_ARRAYS = ("image_ids", "image_sizes", "boxes", "box_labels", "box_counts")


class OtherSettings(TypedDict, total=False):
    """A rule that is not Assigner's, and the keywords of its own class."""

    rule: Required[Literal["atss", "fcos", "max-iou"]]
    background: Required[int]
    ignore: Required[int]
    positive: float
    negative: float
    min_positive: float
    rescue: Literal["all"]
    top_k: int
    radius: float
    coding: Literal["deltas", "distances"]


TargetSettings: TypeAlias = Settings | OtherSettings


@dataclass(frozen=True, eq=False)
class TargetFile:
    """A data set's targets, from `encode_dataset` or `load_targets`. `len` counts the images.

    Attributes:
        sparse: The targets of all images. `matched` counts among an image's rows of `boxes`.
        priors: The priors that were matched.
        settings: `Assigner(priors, **settings)` is what matched them. Under "atss", "fcos" and
            "max-iou" it is that rule's class, with all the settings but `rule`.
        image_ids: (B,), from the annotations.
        image_sizes: (B, 2) height and width, before the images were resized.
        class_names: Label k is class_names[k - 1].
        boxes: (N, 4). The boxes that were used, in the priors' units.
        box_labels: (N,).
        box_counts: (B,) boxes per image.
        skipped: How many annotations were left out, by reason.
        fingerprint: A hash of the input and the settings; empty if unknown.
        resize: How each image was brought to the priors' image.
        quality: (R,) for each row of `sparse`, under those three rules; else None.

    >>> file = load_targets("targets.npz")
    >>> len(file), file.settings["rule"]
    (3, 'ssd')
    """

    sparse: SparseTargets[NumPyArray]
    priors: PriorSet
    settings: TargetSettings
    image_ids: NumPyArray
    image_sizes: NumPyArray
    class_names: tuple[str, ...]
    boxes: NumPyArray
    box_labels: NumPyArray
    box_counts: NumPyArray
    skipped: dict[str, int]
    fingerprint: str
    resize: Resize = "stretch"
    quality: NumPyArray | None = None

    def __len__(self) -> int:
        return len(self.sparse)

    def __setstate__(self, state: dict[str, object]) -> None:
        # Release 0.1.0 pickled `_fingerprint`.
        vars(self).update({name.lstrip("_"): value for name, value in state.items()})

    def save(self, path: FilePath) -> None:
        """Write the target file at `path`. It appears under that name only when it is whole.

        >>> encode_dataset(read_annotations("instances.json"), preset("ssd300")).save("mine.npz")
        >>> len(load_targets("mine.npz"))
        3
        """
        with replacing(Path(path)) as file:
            write_targets(file, self)

    def dense(self, image_indices: SupportsIndex | slice | HostData) -> Targets[NumPyArray]:
        """The targets of the images at the positions `image_indices`.

        Returns:
            (B, P) targets. One index gives no batch axis.

        >>> load_targets("targets.npz").dense([0, 2]).deltas.shape
        (2, 8732, 4)
        """
        if isinstance(image_indices, slice):
            image_indices = range(len(self))[image_indices]
        indices = np.asarray(image_indices)
        if indices.ndim > 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(f"image_indices must be one or more integers; got {image_indices!r}")
        images = [self.sparse[index] for index in indices.ravel()]
        shape, sparse = (len(images), len(self.priors)), self.sparse
        check_fits((*shape, 4), sparse.deltas.dtype)
        parts = {
            "matched": np.full(shape, BACKGROUND, sparse.matched.dtype),
            "labels": np.full(shape, self.settings["background"], sparse.labels.dtype),
            "deltas": np.zeros((*shape, 4), sparse.deltas.dtype),
        }
        for name, part in parts.items():
            for row, image in enumerate(images):
                part[row, image.prior] = getattr(image, name)
        return Targets(*(part if indices.ndim else part[0] for part in parts.values()))


class Provenance(NamedTuple):
    fingerprint: str
    source: Path | None  # the input's real path, where the file names it

    @property
    def is_orphan(self) -> bool:
        """It names no input, or one that is gone."""
        return not (self.source and self.source.exists())


def source_key(source: Path, shard: Path) -> str:
    """From the shard's folder, so that the two can move together."""
    path, folder = Path(os.path.abspath(source)), Path(os.path.realpath(shard.parent))
    return os.path.relpath(path, folder) if path.anchor == folder.anchor else str(path)


def read_provenance(shard: Path) -> Provenance | None:
    """Without loading the targets. None if the file is missing or damaged."""
    if not shard.is_file():
        return None
    try:
        found = load_archive(shard, "a shard", dict, only=("fingerprint", "source"))
    except ValueError:
        return None
    source = os.path.join(os.path.realpath(shard.parent), str(found.get("source", "")))
    real = Path(os.path.realpath(os.path.normpath(source))) if "source" in found else None
    return Provenance(str(found.get("fingerprint", "")), real)


def stored_class_names(shard: Path) -> tuple[str, ...]:
    """Without loading the targets. Empty if the file is no shard."""
    try:
        found = load_archive(shard, "a shard", dict, only=("class_names", "source"))
    except (OSError, ValueError):
        return ()
    return tuple(found["class_names"].tolist()) if len(found) == 2 else ()


def write_targets(file: BinaryIO, targets: TargetFile, source: str | None = None) -> None:
    """`source` is a shard's `source_key`."""
    arrays = {
        "format_version": FORMAT_VERSION,
        **vars(targets.sparse),
        **priors_arrays(targets.priors),
        "resize": targets.resize,
        **({} if targets.quality is None else {"quality": targets.quality}),
        **targets.settings,
        **{name: getattr(targets, name) for name in _PLAIN_ARRAYS},
        "class_names": np.array(targets.class_names, str),
        "skipped": json.dumps(targets.skipped, sort_keys=True),
        "fingerprint": targets.fingerprint,
        **({"source": source} if source else {}),
    }
    write_archive(file, arrays)


def load_targets(path: FilePath) -> TargetFile:
    """Read the file at `path` that `fastprior encode` wrote. Any other is a ValueError.

    >>> load_targets("targets.npz").box_counts.tolist()
    [2, 0, 1]
    """
    return load_archive(path, "a target file", _parse)


def _parse(archive: Mapping[str, NumPyArray]) -> TargetFile:
    if "priors_version" in archive:
        raise ValueError("it is a priors file")
    # Version 1 has no levels, and its images were stretched.
    is_first = checked_version(archive, "format_version", FORMAT_VERSION) == 1
    resize = "stretch" if is_first else archive["resize"].item()
    priors = priors_from(archive, has_levels=not is_first)
    is_assigners = archive["rule"].item() in RULES
    optional = sorted(OtherSettings.__optional_keys__.intersection(archive))
    names = (
        Settings.__annotations__ if is_assigners else ["rule", "background", "ignore", *optional]
    )
    settings = {name: archive[name].tolist() for name in names}
    if is_assigners:
        settings["variances"] = priors.variances
    loaded = TargetFile(
        sparse=SparseTargets(*(archive[field.name] for field in fields(SparseTargets))),
        priors=priors,
        settings=cast(TargetSettings, settings),
        class_names=tuple(archive["class_names"].tolist()),
        skipped=json.loads(archive["skipped"].item()),
        fingerprint=str(archive.get("fingerprint", "")),
        quality=None if is_assigners else archive["quality"],
        resize=checks.choice("resize", resize, get_args(Resize)),
        **{name: archive[name] for name in _PLAIN_ARRAYS},
    )
    _check_consistent(loaded)
    return loaded


def _check_consistent(loaded: TargetFile) -> None:
    sparse, images, rows = loaded.sparse, len(loaded.image_ids), len(loaded.sparse.prior)
    shapes = {
        "offsets": (sparse.offsets, (images + 1,)),
        "matched": (sparse.matched, (rows,)),
        "labels": (sparse.labels, (rows,)),
        "deltas": (sparse.deltas, (rows, 4)),
        **({} if loaded.quality is None else {"quality": (loaded.quality, (rows,))}),
        "box_counts": (loaded.box_counts, (images,)),
        "boxes": (loaded.boxes, (int(loaded.box_counts.sum()), 4)),
    }
    for name, (array, shape) in shapes.items():
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    counts = np.diff(sparse.offsets)
    if sparse.offsets[0] != 0 or sparse.offsets[-1] != rows or (counts < 0).any():
        raise ValueError(f"offsets do not rise from 0 to {rows}")
    if ((sparse.prior < 0) | (sparse.prior >= len(loaded.priors))).any():
        raise ValueError(f"prior has an index outside the {len(loaded.priors)} priors")
    if (
        (sparse.matched < IGNORED) | (sparse.matched >= np.repeat(loaded.box_counts, counts))
    ).any():
        raise ValueError("matched has an index outside its image's boxes")
