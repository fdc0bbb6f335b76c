"""A kernel's signatures: those that its annotations declare, and that of one call's arguments."""

import inspect
import itertools
from collections.abc import Callable, Collection, Hashable
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

import numba
import numpy as np
from numba import types

Signature = tuple[Any, ...]

PRECISIONS = ("float32", "float64")
_PLAIN = {int: types.int64, float: types.float64, bool: types.boolean}
_TYPED_FLAGS = 0x103  # of an array: C order, Fortran order, aligned


def declared(
    function: Callable[..., Any], precisions: Collection[str], skipped: int = 0
) -> list[Signature]:
    """Of a function's parameters after the first `skipped`."""
    # What the names in the annotations of _core/types.py may stand for.
    choices = {"real": precisions, "other": precisions, "label": ("int32", "int64")}
    hints = [each.annotation for each in inspect.signature(function).parameters.values()][skipped:]
    signatures: list[Signature] = []
    for choice in itertools.product(*choices.values()):
        chosen = dict(zip(choices, choice, strict=True))
        signatures += itertools.product(*(_types(hint, chosen) for hint in hints))
    return list(dict.fromkeys(signatures))


def _types(hint: Any, chosen: dict[str, str]) -> list[Any]:
    """One type, or for a union several."""
    if hint in _PLAIN:
        return [_PLAIN[hint]]
    if isinstance(hint, UnionType):
        return [each for member in get_args(hint) for each in _types(member, chosen)]
    if get_origin(hint) is Annotated:
        inner, name, *axes = get_args(hint)
        if not axes:
            return _types(inner, chosen | {"real": name})
        scalar = numba.from_dtype(np.dtype(chosen.get(name, name)))
        return [types.Array(scalar, axes[0], "C") if axes[0] else scalar]
    is_record = hasattr(hint, "_fields")
    if not (is_record or get_origin(hint) is tuple):
        raise TypeError(f"{hint} declares no type for a kernel; take one from _core/types.py")
    fields = hint.__annotations__.values() if is_record else get_args(hint)
    members = itertools.product(*(_types(field, chosen) for field in fields))
    return [types.BaseTuple.from_types(each, hint if is_record else None) for each in members]


def signature_of(args: tuple[Any, ...]) -> Signature:
    """A read-only array counts as any other, since the machine code would be the same."""

    def type_of(arg: Any) -> Any:
        if isinstance(arg, tuple):
            return types.BaseTuple.from_types(signature_of(arg), type(arg))
        found = numba.typeof(arg)
        return found.copy(readonly=False) if isinstance(arg, np.ndarray) else found

    return tuple(map(type_of, args))


def quick_types(args: tuple[Any, ...]) -> Hashable:
    """Equal only if the signatures are, in a tenth of the time of `signature_of`."""
    kinds: list[Any] = []
    for arg in args:
        if isinstance(arg, np.ndarray):
            kinds.append((arg.dtype, arg.ndim, arg.flags.num & _TYPED_FLAGS))
        else:
            kinds.append((type(arg), quick_types(arg)) if isinstance(arg, tuple) else type(arg))
    return tuple(kinds)
