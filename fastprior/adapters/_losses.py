"""What the adapters that replace a whole loss share."""

import functools
import warnings
from typing import Any

import torch


@functools.lru_cache(256)
def resident(values: tuple[Any, ...], device: torch.device) -> torch.Tensor:
    """Numbers that stay on a device. To copy them there at each step would wait for it."""
    with torch.inference_mode(False):  # Or a backward pass could not save them.
        return torch.tensor(values, dtype=torch.float32, device=device)


def agrees(ours: torch.Tensor, theirs: torch.Tensor, name: str) -> bool:
    """People edit their library's loss in place, and ours would silently take that back."""
    if ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-3, atol=1e-6):
        return True
    warnings.warn(
        f"{name} does not compute what fastprior's loss does, so it was changed or is of another "
        "version; it stays, and fastprior replaces only its matching",
        stacklevel=1,
    )
    return False
