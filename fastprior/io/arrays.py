"""What users hand to an `Annotations`, as host arrays whose shapes fit each other."""

from typing import Any

import numpy as np

from .._core.types import NumPyArray
from .._inputs.devices import to_host
from .._util import arrow, checks


def host_array(name: str, value: Any) -> NumPyArray:
    """Of numbers or text, from any library."""
    if hasattr(value, "__cuda_array_interface__") or hasattr(value, "requires_grad"):
        return np.asarray(value.cpu()) if "bool" in str(value.dtype) else to_host(name, value)
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "OU" or (array is value and array.dtype != object):
            return array
        items = np.asarray(value, object)
        array = np.array(items.tolist())
    except ValueError:
        raise ValueError(f"{name} must have rows of one length") from None
    # Beside text, NumPy would make a NaN into "nan". That is how pandas marks what is missing.
    if array.dtype.kind in "OU" and {float, type(None)} & set(map(type, items.flat)):
        raise ValueError(f"{name} has a missing value (None or NaN)")
    return array


def _numbers(name: str, value: Any, shape: tuple[int, ...], whole: bool = True) -> NumPyArray:
    array = host_array(name, value)
    if array.size and array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold numbers; got dtype {array.dtype}")
    if array.shape != shape and (array.size or np.prod(shape)):
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}")
    if whole and array.dtype.kind == "f" and not (array == np.clip(array, -1e18, 1e18) // 1).all():
        raise ValueError(f"{name} must hold whole numbers")
    return array.astype(np.int64 if whole else np.float64, copy=False).reshape(shape)


def positions(indices: Any) -> NumPyArray:
    chosen = host_array("indices", indices)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iub"):
        raise TypeError(f"images are chosen by integers, a slice or a mask; got {indices!r}")
    return chosen if chosen.size else chosen.astype(np.int64)


def concatenated(name: str, batch: Any, axes: int, counts: Any) -> tuple[NumPyArray, NumPyArray]:
    """All images' rows, and how many each has. One image's rows have so many `axes`."""
    column = arrow.arrow_column(batch)
    if column is not None and arrow.is_list(column.type):
        if axes == 2 and arrow.is_list(column.type.value_type):
            return arrow.ragged(name, column)
        items, lengths = arrow.flattened(column)
        if axes == 1:
            items = arrow.decoded(items)
            return concatenated(name, items.to_numpy(zero_copy_only=False), 1, lengths)
        batch = column.to_pylist()
    if not checks.is_list(batch):
        raise TypeError(f"{name} must be an array or a list; got {batch!r}")
    parts = [batch]
    if getattr(batch, "ndim", 0) > axes or str(getattr(batch, "dtype", "object")) == "object":
        first: Any = next(iter(batch), None)
        is_nested = checks.is_list(first) and (axes == 1 or all(map(checks.is_list, first)))
        parts = list(batch) if is_nested and counts is None else parts
    arrays = [host_array(name, part) for part in parts]
    for image, array in enumerate(arrays):
        if array.size and array.shape[1:] != (4,)[: axes - 1]:
            where = f" of image {image}" * (parts[0] is not batch)
            wanted = "(N, 4)" if axes == 2 else "(N,)"
            raise ValueError(f"{name}{where} must have shape {wanted}; got {array.shape}")
        if array.size and array.dtype == object:
            raise ValueError(f"{name} must hold no None, and be all of one kind")
    filled = [array for array in arrays if array.size] or [np.empty((0, 4)[:axes])]
    if counts is None:
        counts = [len(array) for array in arrays if parts[0] is not batch or np.ndim(batch) == axes]
    return np.concatenate(filled), host_array("counts", counts)


def checked_fields(
    boxes: Any,
    labels: Any,
    counts: Any,
    image_ids: Any,
    image_sizes: Any,
    image_names: Any,
    **others: Any,
) -> dict[str, Any]:
    """With their documented types, and shapes that fit each other."""
    boxes = _numbers("boxes", boxes, (len(boxes), 4), whole=False)
    counts = _numbers("counts", counts, (np.size(counts),))
    if counts.min(initial=0) < 0 or counts.sum() != len(boxes):
        raise ValueError(
            f"counts must not be negative, and must sum to the {len(boxes):,} boxes; "
            f"they sum to {counts.sum():,}"
        )
    sizes = _numbers("image_sizes", image_sizes, (len(counts), 2))
    if (wrong := np.minimum(sizes[:, 0], sizes[:, 1]) < (counts > 0)).any():
        raise ValueError(
            f"image_sizes must be positive where there are boxes, and image {wrong.argmax()} has "
            f"{sizes[wrong.argmax()].tolist()}"
        )
    ids, names = host_array("image_ids", image_ids), tuple(image_names)
    for name, shape in (("image_ids", ids.shape), ("image_names", (len(names),))):
        if shape != counts.shape:
            raise ValueError(f"{name} must have one entry for each of the {len(counts):,} images")
    if ids.dtype.kind in "STO" or (ids.dtype.kind == "u" and ids.max(initial=0) >= 2**63):
        ids = np.array(ids.astype(object).tolist(), str)
    elif ids.dtype.kind != "U":
        ids = _numbers("image_ids", ids, ids.shape)
    return {
        "boxes": boxes,
        "labels": _numbers("labels", labels, (len(boxes),)),
        "counts": counts,
        "image_ids": ids,
        "image_sizes": sizes,
        "class_names": tuple(others["class_names"]),
        "skipped": dict(others["skipped"]),
        "image_names": names,
    }
