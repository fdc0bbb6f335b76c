"""The checks that come before an operator. `torch.compile` can trace them."""

from typing import Any

import torch
from torch import Tensor


def tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor; got {type(value).__name__}")
    return value


def constant(name: str, value: Any) -> Tensor:
    """A tensor to which no gradient flows. To drop one silently would train another model."""
    if tensor(name, value).requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} requires a gradient, but the loss gives it none; detach it")
    return value


def optional(name: str, value: Any) -> Tensor | None:
    return None if value is None else constant(name, value)


def batch(boxes: Any, labels: Any, counts: Any) -> tuple[list[Tensor], list[Tensor], Any, bool]:
    """As an operator takes it."""
    is_list = isinstance(boxes, list | tuple)
    if isinstance(labels, list | tuple) != is_list:
        raise TypeError("boxes and labels must both be tensors, or both lists with one per image")
    if is_list and not boxes:
        raise ValueError("boxes is an empty list; it must have a tensor for each image")
    if counts is not None and not isinstance(counts, Tensor):
        counts = torch.tensor(counts, device="cpu")
    boxes, labels = (boxes, labels) if is_list else ([boxes], [labels])
    boxes = [constant("boxes", part) for part in boxes]
    return boxes, [constant("labels", part) for part in labels], counts, is_list
