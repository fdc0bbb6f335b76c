"""What every adapter needs to change one model, and to change it back."""

import functools
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._inputs.devices import cuda_status
from .._util.faults import warn
from ..priors.generators import point_grid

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
        self.has_warned = False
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

    def set_counted(
        self, owner: Any, name: str, function: Callable[..., Any], stock: Callable[..., Any]
    ) -> None:
        counted = CountedCall(function, stock)
        self.set(owner, name, counted.for_install(self, vars(owner).get(name)))


def can_run_on(tensor: torch.Tensor) -> bool:
    kind = tensor.device.type
    return bool(kind == "cpu" or (kind == "cuda" and cuda_status().state == "real"))


class Counted:
    """A replacement that tells each `install` that put it there when it runs."""

    installs: tuple[Installed, ...] = ()
    has_warned = False

    def for_install(self, installed: Installed, predecessor: Any) -> Any:
        self.installs = tuple(dict.fromkeys([installed, *getattr(predecessor, "installs", ())]))
        return self

    @torch.compiler.disable  # Compiled code would be compiled again for each count.
    def takes(self, *args: Any) -> bool:
        """Whether fastprior can run where the first tensor in `args` lies. If so it counts a call.

        If not, the caller must use the library's own code, and the user is told so once.
        """
        tensor = next(_tensors(args), None)
        if tensor is None or can_run_on(tensor):
            for installed in self.installs:
                installed.calls += 1
            return True
        told: Sequence[Counted | Installed] = self.installs or [self]
        if not any(each.has_warned for each in told):
            kind = tensor.device.type
            why = cuda_status().detail if kind == "cuda" else "it needs cpu or cuda"
            warn(f"fastprior cannot run on {kind} ({why}), so the library's own loss runs")
        for each in told:
            each.has_warned = True
        return False


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)


class CountedCall(Counted):
    stock: Callable[..., Any] | None = None  # A stored model may have none.

    def __init__(self, function: Callable[..., Any], stock: Callable[..., Any]) -> None:
        self.function, self.stock = function, stock

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.takes(args, kwargs) or self.stock is None:
            return self.function(*args, **kwargs)
        return self.stock(*args, **kwargs)


def outermost(model: Any, is_wanted: Callable[[Any], bool]) -> Iterator[Any]:
    """The modules inside any wrappers, such as torch.compile's, DDP's, PEFT's or a distiller's."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    if is_wanted(model):
        yield model
    else:
        for child in model.children():
            yield from outermost(child, is_wanted)


class Scene(NamedTuple):
    """One synthetic image, with predictions like a half-trained model's. Nothing in it ties."""

    boxes: torch.Tensor  # corners in pixels; the last is tiny
    labels: torch.Tensor
    priors: torch.Tensor  # a square of four strides around each point
    level_sizes: list[int]
    predicted: torch.Tensor
    logits: torch.Tensor
    side: int

    def centred(self, corners: torch.Tensor) -> torch.Tensor:
        low, high = corners.split(2, -1)
        return torch.cat([(low + high) / 2, high - low], -1)


def scene(strides: Sequence[int] = (8, 16, 32), classes: int = 3) -> Scene:
    """It leaves the user's seed alone."""
    side, random = 4 * int(max(strides)), torch.Generator().manual_seed(0)
    grid = point_grid(side, strides, scale=4)
    priors = torch.tensor(grid.boxes, device="cpu")
    shares = [[0.11, 0.13, 0.62, 0.71], [0.32, 0.24, 0.93, 0.87], [0.52, 0.07, 0.58, 0.16]]
    noise = torch.randn(
        len(priors), 4 + classes, generator=random, dtype=priors.dtype, device="cpu"
    )
    return Scene(
        priors.new_tensor(shares) * side,
        torch.arange(3, device="cpu") % classes,
        priors,
        [level.size for level in grid.levels],
        priors + noise[:, :4] * min(strides) / 4,
        noise[:, 4:] - 2,
        side,
    )


def check_version(
    library: ModuleType, tested: str, results: Callable[[], Iterable[tuple[Any, Any]]]
) -> None:
    """Another version than the tested one must match as we do, or training would change silently.

    `results` gives pairs of what our matchers and the library's make of a `scene`.
    """
    if (version := library.__version__.partition("+")[0]) == tested:
        return
    found = f"this adapter was tested with {library.__name__} {tested}, and you have {version}"
    try:
        with torch.no_grad():
            for ours, theirs in results():
                torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4, check_dtype=False)
    except Exception as error:  # Its classes may have other arguments, or be gone.
        raise ValueError(
            f"{found}, which matches boxes differently; train without the adapter, or install "
            f"{library.__name__}=={tested}"
        ) from error
    warn(f"{found}. Both match the boxes of a synthetic image alike")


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


# What the adapters that replace a whole loss share.

Terms = Callable[..., Tensor]  # of the predictions


@functools.lru_cache(256)
def resident(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Numbers that stay on a device. To copy them there at each step would wait for it."""
    with torch.inference_mode(False):  # Or a backward pass could not save them.
        return torch.tensor(values, dtype=torch.float32, device=device)


def agrees(
    name: str,
    ours: Terms,
    theirs: Terms,
    device: torch.device,
    predictions: Sequence[tuple[float, float, Sequence[int]]],
) -> bool:
    """People edit their library's loss in place, and ours would silently take that back.

    So both get synthetic `predictions`, each given by its range and its shape. Those are the same
    in every process, and so is the verdict. They leave the user's seed alone.
    """
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        random = torch.Generator().manual_seed(0)
        leaves = [
            torch.empty(shape, dtype=torch.float32, device="cpu").uniform_(
                low, high, generator=random
            )
            for low, high, shape in predictions
        ]
        leaves = [leaf.to(device).requires_grad_() for leaf in leaves]
        found = _results(ours, leaves)
        try:
            pairs = zip(found, _results(theirs, leaves), strict=True)
            if all(a.shape == b.shape and (a - b).norm() <= 1e-4 * b.norm() for a, b in pairs):
                return True
        except Exception:  # A changed loss may need more than the stock one does.
            pass
    warnings.warn(
        f"{name} does not compute what fastprior's loss does, so it was changed or is of another "
        "version; it stays, and fastprior replaces only its matching",
        stacklevel=1,
    )
    return False


def _results(loss: Terms, leaves: list[Tensor]) -> list[Tensor]:
    """Each term, and each gradient."""
    terms = loss(*leaves)
    return [*terms.detach(), *torch.autograd.grad(terms.sum(), leaves, materialize_grads=True)]
