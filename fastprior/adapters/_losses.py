"""What the adapters that replace a whole loss share."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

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
