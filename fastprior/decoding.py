"""From a network's deltas to boxes and landmarks."""

import functools
from typing import Any, overload

import numpy as np

from ._core.boxes import MOST_LOG, Decoding, exp_tables
from ._core.types import Array, DType, NumPyArray
from ._inputs.arrays import box_view, precision
from ._inputs.backend import HOST, Backend
from ._inputs.devices import backend_for, is_on_host
from ._util.kinds import AnyArray, ArrayLike, HostData, Kind, Numbers
from ._util.torch_compat import uncompiled
from .priors.prior_set import MOST_PRIORS, PriorSet, check_corners, variances_for


@overload
def decode(
    priors: HostData,
    deltas: HostData,
    *,
    variances: Numbers | None = None,
    out: NumPyArray | None = None,
) -> NumPyArray: ...
@overload
def decode(
    priors: ArrayLike,
    deltas: Kind,
    *,
    variances: Numbers | None = None,
    out: Kind | None = None,
) -> Kind: ...
@uncompiled
def decode(
    priors: ArrayLike,
    deltas: ArrayLike,
    *,
    variances: Numbers | None = None,
    out: AnyArray | None = None,
) -> AnyArray:
    """Boxes from deltas: the inverse of what an Assigner does.

    Args:
        priors: A PriorSet or (P, 4).
        deltas: (..., P, 4). Log sides, after the variances, are capped at log(1000 / 16).
        variances: One or four values. By default the PriorSet's; an array of priors needs them.
        out: A buffer for the result.

    Returns:
        (..., P, 4) boxes in the priors' units.

    >>> decode([[0, 0, 4, 4]], [[0.5, 0, 0, 0]], variances=1)
    array([[2., 0., 6., 4.]])
    """
    with backend_with_priors(priors, deltas=deltas, out=out) as backend:
        coding, given, inputs = _decoding_inputs(backend, priors, deltas, variances)
        if tuple(given.shape)[-1] != 4:
            raise ValueError(f"deltas must have shape (..., P, 4); got {tuple(given.shape)}")
        result, view = backend.output(out, tuple(given.shape), coding.priors.dtype, inputs)
        if view.size:
            backend.kernels.decode_boxes(
                coding, backend.by_prior(given, view.dtype), backend.flat(view)
            )
    return result


@overload
def decode_points(
    priors: HostData,
    deltas: HostData,
    *,
    variances: Numbers | None = None,
    out: NumPyArray | None = None,
) -> NumPyArray: ...
@overload
def decode_points(
    priors: ArrayLike,
    deltas: Kind,
    *,
    variances: Numbers | None = None,
    out: Kind | None = None,
) -> Kind: ...
@uncompiled
def decode_points(
    priors: ArrayLike,
    deltas: ArrayLike,
    *,
    variances: Numbers | None = None,
    out: AnyArray | None = None,
) -> AnyArray:
    """Landmarks from deltas: the prior's centre + delta * variance * its side.

    Args:
        priors: A PriorSet or (P, 4).
        deltas: (..., P, 2K), as x, y, x, y, ...
        variances: As in `decode`. The first two are used.
        out: A buffer for the result.

    Returns:
        (..., P, 2K) points in the priors' units.

    >>> decode_points([[0, 0, 4, 4]], [[0, 0, 0.5, -0.25]], variances=1)
    array([[2., 2., 4., 1.]])
    """
    with backend_with_priors(priors, deltas=deltas, out=out) as backend:
        coding, given, inputs = _decoding_inputs(backend, priors, deltas, variances)
        width = tuple(given.shape)[-1]
        if width == 0 or width % 2:
            raise ValueError(f"deltas must have shape (..., P, 2K); got {tuple(given.shape)}")
        result, view = backend.output(out, tuple(given.shape), coding.priors.dtype, inputs)
        if view.size:
            flat = backend.by_prior(given, view.dtype)
            backend.kernels.decode_points(coding, flat, width, backend.flat(view))
    return result


def backend_with_priors(priors: Any, **arrays: Any) -> Backend:
    stays = isinstance(priors, PriorSet) or is_on_host("priors", priors)
    return backend_for([*arrays.items(), ("priors", None if stays else priors)])


def _decoding_inputs(
    backend: Backend, priors: Any, deltas: Any, variances: Any
) -> tuple[Decoding, Array, list[Array]]:
    """The priors in the call's precision, the deltas' view, and what `out` may not overlap."""
    variances = variances_for(priors, variances)
    boxes, given, inputs = priors_and_deltas(backend, priors, deltas)
    dtype = precision(boxes, given)
    tables = map(backend.resident, decoding_tables(variances, dtype))
    return Decoding(backend.convert(boxes, dtype), *tables), given, inputs


def priors_and_deltas(
    backend: Backend, priors: Any, deltas: Any
) -> tuple[Array, Array, list[Array]]:
    """Their views, and those of the user's own arrays."""
    given = backend.view("deltas", deltas)
    inputs = [given]
    if isinstance(priors, PriorSet):
        boxes = backend.resident(priors.boxes)
    elif is_on_host("priors", priors):
        host = box_view(HOST, "priors", priors)
        checked = HOST.convert(host, precision(host))
        check_corners("priors", checked)
        boxes = backend.upload(checked)
        if backend.is_host:
            inputs.append(host)
    else:  # To check them here would wait for the device, so the kernels do.
        boxes = box_view(backend, "priors", priors)
        inputs.append(boxes)
    if given.ndim < 2 or tuple(given.shape)[-2] != len(boxes):
        raise ValueError(
            f"deltas has shape {tuple(given.shape)}, but there are {len(boxes)} priors: "
            "are they this model's, at this image size?"
        )
    if len(boxes) > MOST_PRIORS:
        raise ValueError(f"priors must have at most {MOST_PRIORS:,} rows; got {len(boxes):,}")
    return boxes, given, inputs


@functools.lru_cache(64)
def decoding_tables(variances: tuple[float, ...], dtype: DType) -> tuple[NumPyArray, ...]:
    """The same arrays each time, so that a GPU keeps its copies."""
    return np.array((*variances, MOST_LOG), dtype), *exp_tables(dtype)
