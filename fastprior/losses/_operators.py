"""Each loss as a pair of `torch.library` operators: its value, and its gradient.

The gradient is computed in the backward pass, where the loss scale is known. In float16 it would
otherwise be rounded to 0 first.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from .._core.assign.matchers.hungarian import Hungarian
from .._inputs.batch import RaggedBatch
from .._losses.call import Saved
from .._losses.classes import ClassInputs, class_backward, class_forward, class_rule, lies_by_class
from .._losses.pairs import PairInputs, pair_backward, pair_forward
from .._losses.sets import SetInputs, SetRule, set_backward, set_forward
from .._losses.yolo import YoloHead, YoloInputs, yolo_backward, yolo_forward, yolo_head

_HUGE_PAGES_FROM = 4 << 20  # bytes, in NumPy
Empty = Callable[[Tensor, Sequence[int]], Tensor]


def _operator(function: Callable[..., Any]) -> Any:
    return torch.library.custom_op(f"fastprior::{function.__name__}", function, mutates_args=())


def _new(like: Tensor, shape: Sequence[int], dtype: Any = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device)


def _fake_gradient(like: Tensor, shape: Sequence[int]) -> Tensor:
    return _new(like, shape, like.dtype)


def _gradient(like: Tensor, shape: Sequence[int]) -> Tensor:
    """NumPy asks for huge pages. With PyTorch's memory, page faults take longer than the loss."""
    size = math.prod(shape) * like.element_size()
    if like.is_cuda or size < _HUGE_PAGES_FROM:
        return _fake_gradient(like, shape)
    memory = torch.from_numpy(np.empty(size, np.uint8)).untyped_storage()
    return _fake_gradient(like, (0,)).set_(memory, 0, shape)


def _saved(like: Tensor, terms: Sequence[int], rows: Sequence[int]) -> Saved:
    labels = _new(like, rows, torch.int64)
    return Saved(_new(like, terms), labels, _new(like, rows), _new(like, (*rows, 4)))


def _batch(boxes: list[Tensor], labels: list[Tensor], counts: Any, is_list: bool) -> RaggedBatch:
    return RaggedBatch(boxes if is_list else boxes[0], labels if is_list else labels[0], counts)


def _refuse_second_derivative(ctx: Any, *gradients: Any) -> NoReturn:
    raise RuntimeError("fastprior's losses have no second derivative")


def _differentiate(loss: Any, gradient: Any, tensors: int, settings: int, saved: int = 0) -> None:
    """`gradient` takes the upstream one, the loss's first `tensors` arguments, the `saved` results
    that follow its value, and its last `settings` arguments."""

    def save(ctx: Any, inputs: Any, output: Any) -> None:
        others = output[1:] if saved else ()
        ctx.mark_non_differentiable(*others)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:tensors], *others[:saved])
        ctx.settings = inputs[-settings:]

    def backward(ctx: Any, upstream: Tensor | None, *unused: None) -> tuple[Any, ...]:
        found = [] if upstream is None else gradient(upstream, *ctx.saved_tensors, *ctx.settings)
        rest = ctx.needs_input_grad[len(found) :]
        return *found, *[[None] * len(part) if type(part) is list else None for part in rest]

    loss.register_autograd(backward, setup_context=save)
    gradient.register_autograd(_refuse_second_derivative)


@_operator
def class_loss(
    logits: Tensor,
    labels: Tensor,
    quality: Tensor | None,
    class_weights: Tensor | None,
    per_image: bool,
    kind: str,
    alpha: float | None,
    gamma: float,
    detach_weight: bool,
    background: int,
    ignore: int,
) -> Tensor:
    given, out = ClassInputs(logits, labels, quality, class_weights), _class_sums(logits, per_image)
    rule = class_rule(kind, alpha, gamma, detach_weight)
    class_forward(given, rule, (background, ignore), out, torch.is_anomaly_enabled())
    return out


@_operator
def class_loss_gradient(
    upstream: Tensor,
    logits: Tensor,
    labels: Tensor,
    quality: Tensor | None,
    class_weights: Tensor | None,
    kind: str,
    alpha: float | None,
    gamma: float,
    detach_weight: bool,
    background: int,
    ignore: int,
) -> list[Tensor]:
    given, out = ClassInputs(logits, labels, quality, class_weights), _laid_like(logits, _gradient)
    rule = class_rule(kind, alpha, gamma, detach_weight)
    class_backward(given, rule, (background, ignore), upstream, out)
    return [out]


def _class_sums(logits: Tensor, per_image: bool) -> Tensor:
    return _new(logits, logits.shape[:-2] if per_image else ())


def _laid_like(logits: Tensor, empty: Empty) -> Tensor:
    *images, width, classes = logits.shape
    if lies_by_class(logits.shape, logits.stride()):
        return empty(logits, (*images, classes, width)).transpose_(-1, -2)
    return empty(logits, logits.shape)


class_loss.register_fake(lambda logits, *more: _class_sums(logits, more[3]))
class_loss_gradient.register_fake(lambda _, logits, *more: [_laid_like(logits, _fake_gradient)])
_differentiate(class_loss, class_loss_gradient, 4, 6)


@_operator
def iou_loss(predicted: Tensor, target: Tensor, weight: Tensor | None, metric: str) -> Tensor:
    out = _new(predicted, ())
    pair_forward(PairInputs(predicted, target, weight), metric, out)
    return out


@_operator
def iou_loss_gradient(
    upstream: Tensor, predicted: Tensor, target: Tensor, weight: Tensor | None, metric: str
) -> list[Tensor]:
    out = _gradient(predicted, predicted.shape)
    pair_backward(PairInputs(predicted, target, weight), metric, upstream, out)
    return [out]


iou_loss.register_fake(lambda predicted, *more: _new(predicted, ()))
iou_loss_gradient.register_fake(lambda _, boxes, *more: [_fake_gradient(boxes, boxes.shape)])
_differentiate(iou_loss, iou_loss_gradient, 3, 1)


@_operator
def yolo_loss(
    distances: Tensor,
    logits: Tensor,
    class_weights: Tensor | None,
    boxes: list[Tensor],
    labels: list[Tensor],
    counts: Tensor | None,
    is_list: bool,
    image_size: list[int],
    strides: list[int],
    sizes: list[int],
    exponents: list[float],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The terms, what `Saved` names, and each point's box. `sizes` are bins, top_k and final_k."""
    results = _yolo_results(distances, logits)
    out, *saved, matched = results
    given, batch = (
        YoloInputs(distances, logits, class_weights),
        _batch(boxes, labels, counts, is_list),
    )
    head = _head(image_size, strides, sizes, exponents)
    yolo_forward(given, batch, head, out, Saved(*saved), matched, torch.is_anomaly_enabled())
    return results


@_operator
def yolo_loss_gradient(
    upstream: Tensor,
    distances: Tensor,
    logits: Tensor,
    class_weights: Tensor | None,
    scales: Tensor,
    labels: Tensor,
    quality: Tensor,
    boxes: Tensor,
    image_size: list[int],
    strides: list[int],
    sizes: list[int],
    exponents: list[float],
) -> list[Tensor]:
    out = [_gradient(part, part.shape) for part in (distances, logits)]
    given, saved = (
        YoloInputs(distances, logits, class_weights),
        Saved(scales, labels, quality, boxes),
    )
    yolo_backward(given, _head(image_size, strides, sizes, exponents), saved, upstream, *out)
    return out


def _head(size: Any, strides: Any, sizes: Any, exponents: Any) -> YoloHead:
    return yolo_head(tuple(size), tuple(strides), *sizes, *exponents)


def _yolo_results(distances: Tensor, logits: Tensor, *more: Any) -> tuple[Any, ...]:
    rows = logits.shape[0], logits.shape[2]
    return _new(logits, (3,)), *_saved(logits, (3,), rows), _new(logits, rows, torch.int32)


def _two_gradients(upstream: Tensor, first: Tensor, second: Tensor, *more: Any) -> list[Tensor]:
    return [_fake_gradient(part, part.shape) for part in (first, second)]


yolo_loss.register_fake(_yolo_results)
yolo_loss_gradient.register_fake(_two_gradients)
_differentiate(yolo_loss, yolo_loss_gradient, 3, 4, saved=4)


@_operator
def set_loss(
    logits: Tensor,
    predicted: Tensor,
    terms: list[int],
    boxes: list[Tensor],
    labels: list[Tensor],
    counts: Tensor | None,
    is_list: bool,
    matched: Tensor | None,
    divisor: Tensor | None,
    kind: str,
    weights: list[float],
    matcher: list[float],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The terms, in the shape `terms`, and what `Saved` names.

    `weights` are alpha, gamma and that of "no object". `matcher` has the fields of `Hungarian`.
    """
    results = _set_results(logits, predicted, terms)
    given, batch = SetInputs(logits, predicted), _batch(boxes, labels, counts, is_list)
    rule, saved = _set_rule(kind, weights, matcher), Saved(*results[1:])
    set_forward(given, batch, rule, matched, divisor, results[0], saved, torch.is_anomaly_enabled())
    return results


@_operator
def set_loss_gradient(
    upstream: Tensor,
    logits: Tensor,
    predicted: Tensor,
    scales: Tensor,
    labels: Tensor,
    quality: Tensor,
    boxes: Tensor,
    kind: str,
    weights: list[float],
    matcher: list[float],
) -> list[Tensor]:
    out = [_gradient(part, part.shape) for part in (logits, predicted)]
    rule, saved = _set_rule(kind, weights, matcher), Saved(scales, labels, quality, boxes)
    set_backward(SetInputs(logits, predicted), rule, saved, upstream, *out)
    return out


def _set_rule(kind: str, weights: list[float], matcher: list[float]) -> SetRule:
    alpha, gamma, no_object = weights
    classes = None if kind == "softmax" else class_rule(kind, alpha, gamma, kind == "varifocal")
    return SetRule(classes, no_object, Hungarian(bool(matcher[0]), *map(np.float32, matcher[1:])))


def _set_results(logits: Tensor, predicted: Tensor, terms: Any, *more: Any) -> tuple[Any, ...]:
    return _new(logits, terms), *_saved(logits, terms, logits.shape[:2])


set_loss.register_fake(_set_results)
set_loss_gradient.register_fake(_two_gradients)
_differentiate(set_loss, set_loss_gradient, 2, 3, saved=4)
