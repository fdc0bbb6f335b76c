"""What every adapter needs to change one model, and to change it back."""

import warnings
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

_ABSENT = object()
_INSTALLS: "weakref.WeakSet[Installed]" = weakref.WeakSet()


class Installed:
    """What `install` returns. Calling it takes back every change; a second call does nothing.

    It also takes back any later `install` on the same model.

    Attributes:
        replaced: A name for each part of the model that is now fastprior's.
        calls: How often those parts have run, in this process.
    """

    def __init__(self) -> None:
        self.replaced: tuple[str, ...] = ()
        self.calls = 0
        self._steps: list[Callable[[], object]] = []
        self._changed: set[tuple[int, str]] = set()  # Its steps keep the owners alive.
        _INSTALLS.add(self)

    def __call__(self) -> None:
        self.replaced, self._changed = (), set()
        while self._steps:
            self._steps.pop()()

    def __repr__(self) -> str:
        return f"<fastprior replaced {', '.join(self.replaced) or 'nothing'}; {self.calls} calls>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A model's copy counts by itself, and does not hold the original.
        return Installed, ()

    def note(self, name: str) -> None:
        self.replaced = tuple(dict.fromkeys([*self.replaced, name]))

    def on_undo(self, step: Callable[[], object]) -> None:
        self._steps.append(step)

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Give one object an attribute, which may hide a method of its class."""
        own, key = vars(owner), (id(owner), name)
        for earlier in _INSTALLS:
            if earlier is not self and key in earlier._changed:
                earlier.on_undo(self)  # Or this one's undoing would bring the earlier one back.
        self._changed.add(key)
        old, own[name] = own.get(name, _ABSENT), value
        self.on_undo(lambda: own.pop(name, None) if old is _ABSENT else own.update({name: old}))

    def set_counted(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        self.set(owner, name, CountedCall(function).for_install(self, vars(owner).get(name)))


class Counted:
    """A replacement that tells each `install` that put it there when it runs."""

    installs: tuple[Installed, ...] = ()

    def for_install(self, installed: Installed, predecessor: Any) -> Any:
        self.installs = tuple(dict.fromkeys([installed, *getattr(predecessor, "installs", ())]))
        return self

    @torch.compiler.disable  # Compiled code would be compiled again for each count.
    def count_call(self) -> None:
        for installed in self.installs:
            installed.calls += 1


class CountedCall(Counted):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.count_call()
        return self.function(*args, **kwargs)


def outermost(model: Any, is_wanted: Callable[[Any], bool]) -> Iterator[Any]:
    """The modules inside any wrappers, such as torch.compile's, DDP's, PEFT's or a distiller's."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if is_wanted(model):
        yield model
    else:
        for child in model.children():
            yield from outermost(child, is_wanted)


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
    Make it once: torch.compile keeps names of its own among a function's globals.
    """
    names = {**function.__globals__, **replacements}
    code = function.__code__.replace()  # torch.compile keeps its work on the code object.
    twin = FunctionType(code, names, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
