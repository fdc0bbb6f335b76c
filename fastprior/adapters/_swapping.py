"""What every adapter needs to change one model, and to change it back."""

import warnings
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

_ABSENT = object()


class Undo:
    """Calling it takes back each change, the last first. A second call does nothing."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []

    def add(self, step: Callable[[], object]) -> None:
        self._steps.append(step)

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Give one object an attribute, which may hide a method of its class."""
        own = vars(owner)
        old, own[name] = own.get(name, _ABSENT), value
        self.add(lambda: own.pop(name, None) if old is _ABSENT else own.update({name: old}))

    def __call__(self) -> None:
        while self._steps:
            self._steps.pop()()


def warn_if_untested(library: ModuleType, tested: str) -> None:
    if (version := library.__version__.partition("+")[0]) != tested:
        warnings.warn(
            f"this adapter was tested with {library.__name__} {tested}, and you have {version}: "
            "check that one training step gives the same loss with and without it",
            stacklevel=3,
        )


def with_globals(function: Any, **replacements: Any) -> Any:
    """A copy of a function that sees other values under some of its module's names.

    It reaches a matcher that the function builds for itself, and leaves the module as it is.
    """
    names = {**function.__globals__, **replacements}
    twin = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
