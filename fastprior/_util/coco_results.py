"""Detections on the host as the entries of a COCO results file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.types import NumPyArray
from . import checks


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
