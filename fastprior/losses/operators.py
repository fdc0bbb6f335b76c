"""The losses as `torch.library` operators, and the checks that come before one.

A loss is three operators. `NAME_value` and `NAME_gradient` run the two passes. `NAME` joins them in
an `autograd.Function`, which takes half the time of `custom_op`'s own autograd, and cannot be
differentiated in forward mode by mistake. The gradient is computed in the backward pass, where the
loss scale is known. In float16 it would otherwise be rounded to 0 first.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from .._inputs.batch import check_lists
from .._util.torch_compat import uncompiled
from . import passes

_HUGE_PAGES_FROM = 4 << 20  # bytes, in NumPy
_LIBRARY = torch.library.Library("fastprior", "FRAGMENT")
# Scratch memory outlives a call, which a graph that `torch.compile` records must not allow.
_TAGS = [
    getattr(torch.Tag, name)
    for name in ("pt2_compliant_tag", "cudagraph_unsafe")
    if hasattr(torch.Tag, name)
]
_ONLY_BACKWARD = (
    "fastprior's losses have no forward-mode derivative, and do not work under torch.func's grad "
    "or jvp; use backward() or torch.autograd.grad"
)
_SAVED = "Tensor scales", "Tensor labels", "Tensor quality", "Tensor targets"  # or the first few
_BATCH = "Tensor boxes", "Tensor labels", "Tensor? counts"
_CLASS_RULE = "str kind", "float? alpha", "float gamma", "bool detach_weight"
Empty = Callable[[Tensor, Sequence[int]], Tensor]


class _Gradient(torch.autograd.Function):
    """For a backward pass that builds a graph."""

    @staticmethod
    def forward(ctx: Any, operator: Any, *args: Any) -> Any:
        return tuple(operator(*args))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise RuntimeError("fastprior's losses have no second derivative")


def _operator(name: str, arguments: str, results: str, run: Any, fake: Any) -> Any:
    _LIBRARY.define(f"{name}({arguments}) -> {results}", tags=_TAGS)
    _LIBRARY.impl(name, uncompiled(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"fastprior::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.fastprior, name).default


def _loss(
    name: str,
    *,
    tensors: Sequence[str],
    forward_only: Sequence[str] = (),
    settings: Sequence[str],
    both_passes: tuple[Callable[..., None], Callable[..., None]],
    results: Callable[..., tuple[Tensor, ...]],
    gradients: Callable[..., list[Tensor]],
    outputs: int = 1,
) -> Any:
    """The operator that users' calls go to.

    Args:
        name: Of the operator.
        tensors: The first arguments in its schema, which both passes take.
        forward_only: The next, which the backward pass does not take.
        settings: The last, which are no tensors.
        both_passes: The forward pass, and the backward pass.
        results: Allocates the value, and then what the backward pass needs of the forward pass.
        gradients: Allocates those of the first tensors, with the `Empty` that it is given.
        outputs: How many results there are.
    """
    forward, backward = both_passes

    def run_forward(*args: Any) -> Any:
        out = results(*args)
        forward(out, torch.is_anomaly_enabled(), *args)
        return out if outputs > 1 else out[0]

    def run_backward(upstream: Tensor, *args: Any) -> list[Tensor]:
        out = gradients(_huge_if_large, *args)
        backward(out, upstream, *args)
        return out

    arguments = ", ".join([*tensors, *forward_only, *settings])
    returned = f"({', '.join(['Tensor'] * outputs)})"
    value = _operator(
        f"{name}_value",
        arguments,
        returned,
        run_forward,
        results if outputs > 1 else lambda *args: results(*args)[0],
    )
    gradient = _operator(
        f"{name}_gradient",
        ", ".join(["Tensor upstream", *tensors, *_SAVED[: outputs - 1], *settings]),
        "Tensor[]",
        run_backward,
        lambda upstream, *args: gradients(Tensor.new_empty, *args),
    )

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            out = value(*args)
            others = out[1:] if outputs > 1 else ()
            ctx.mark_non_differentiable(*others)
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*args[: len(tensors)], *others[: len(_SAVED)])
            ctx.settings = args[-len(settings) :]
            return out

        @staticmethod
        def backward(ctx: Any, upstream: Tensor | None, *unused: None) -> tuple[Any, ...]:
            found = []
            if upstream is not None:
                args = upstream, *ctx.saved_tensors, *ctx.settings
                found = (
                    _Gradient.apply(gradient, *args) if torch.is_grad_enabled() else gradient(*args)
                )
            return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> NoReturn:
            raise NotImplementedError(_ONLY_BACKWARD)

    def apply(*args: Any) -> Any:
        try:
            return Loss.apply(*args)
        except RuntimeError as error:
            if "setup_context" in str(error):  # That is how `torch.func` refuses the function.
                raise NotImplementedError(_ONLY_BACKWARD) from None
            raise

    _LIBRARY.define(f"{name}({arguments}) -> {returned}", tags=_TAGS)
    _LIBRARY.impl(name, uncompiled(apply), "CompositeImplicitAutograd")
    return getattr(torch.ops.fastprior, name).default


def _huge_if_large(like: Tensor, shape: Sequence[int]) -> Tensor:
    """NumPy asks for huge pages. With PyTorch's memory, page faults take longer than the loss."""
    if like.is_cuda or (size := math.prod(shape) * like.element_size()) < _HUGE_PAGES_FROM:
        return like.new_empty(shape)
    memory = torch.from_numpy(np.empty(size, np.uint8)).untyped_storage()
    return like.new_empty((0,)).set_(memory, 0, shape)


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _whole_results(like: Tensor, terms: Sequence[int], *rows: int) -> tuple[Tensor, ...]:
    """The terms, and what `_SAVED` names."""
    labels = like.new_empty(rows, dtype=torch.int64)
    sums = _floats(like, *terms), _floats(like, *terms)
    return *sums, labels, _floats(like, *rows), _floats(like, *rows, 4)


def _class_results(logits: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *_, per_image = others
    return (_floats(logits, *(logits.shape[:-2] if per_image else ())),)


def _set_results(logits: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *_, layers, _kind, _weights, _matcher, _skips_padding = others
    return _whole_results(logits, (*layers, 3), *logits.shape[:2])


def _yolo_results(distances: Tensor, logits: Tensor, *others: Any) -> tuple[Tensor, ...]:
    images, _, width = logits.shape
    matched = logits.new_empty((images, width), dtype=torch.int32)
    return *_whole_results(logits, (3,), images, width), matched


def _multibox_results(deltas: Tensor, logits: Tensor, *others: Any) -> tuple[Tensor, ...]:
    chosen = logits.new_empty(logits.shape[:-1], dtype=torch.int64)
    return _floats(logits, 2), _floats(logits, 2), chosen


def _laid_like(empty: Empty, logits: Tensor, *others: Any) -> list[Tensor]:
    *images, width, classes = logits.shape
    if passes.lies_by_class(logits.shape, logits.stride()):
        return [empty(logits, (*images, classes, width)).transpose_(-1, -2)]
    return [empty(logits, logits.shape)]


def _two_gradients(empty: Empty, first: Tensor, second: Tensor, *others: Any) -> list[Tensor]:
    return [empty(first, first.shape), empty(second, second.shape)]


class_loss = _loss(
    "class_loss",
    tensors=["Tensor logits", "Tensor labels", "Tensor? quality", "Tensor? class_weights"],
    settings=[*_CLASS_RULE, "int? background", "int ignore", "bool per_image"],
    both_passes=(passes.class_forward, passes.class_backward),
    results=_class_results,
    gradients=_laid_like,
)
iou_loss = _loss(
    "iou_loss",
    tensors=["Tensor predicted", "Tensor target", "Tensor? weight"],
    settings=["str metric"],
    both_passes=(passes.iou_forward, passes.iou_backward),
    results=lambda predicted, *others: (_floats(predicted),),
    gradients=lambda empty, predicted, *others: [empty(predicted, predicted.shape)],
)
yolo_loss = _loss(
    "yolo_loss",
    tensors=["Tensor distances", "Tensor logits", "Tensor? class_weights"],
    forward_only=_BATCH,
    settings=["SymInt[] image_size", "int[] strides", "float[] settings"],
    both_passes=(passes.yolo_forward, passes.yolo_backward),
    results=_yolo_results,
    gradients=_two_gradients,
    outputs=6,
)
set_loss = _loss(
    "set_loss",
    tensors=["Tensor logits", "Tensor predicted"],
    forward_only=[*_BATCH, "Tensor? matched", "Tensor? divisor"],
    settings=[
        "SymInt[] layers",
        "str kind",
        "float[] weights",
        "float[] matcher",
        "bool skips_padding",
    ],
    both_passes=(passes.set_forward, passes.set_backward),
    results=_set_results,
    gradients=_two_gradients,
    outputs=5,
)
multibox_loss = _loss(
    "multibox_loss",
    tensors=["Tensor deltas", "Tensor logits", "Tensor matched", "Tensor classes", "Tensor wanted"],
    settings=["float negatives", "int background", "bool is_strict"],
    both_passes=(passes.multibox_forward, passes.multibox_backward),
    results=_multibox_results,
    gradients=_two_gradients,
    outputs=3,
)


def _priors_within(prior: Tensor, count: int) -> Tensor:
    values = prior.numpy()  # NumPy is quicker with so few.
    if len(outside := values[(values < 0) | (values >= count)]):
        raise ValueError(
            f"the targets have a row for prior {outside[0]}, but the predictions have {count} "
            "priors: are the assigner's priors this model's, at this image size?"
        )
    return prior.clone()


# It reads values, which `torch.compile` allows only in an operator. It returns a copy for the
# caller to go on with, since a compiled graph drops an operator whose result is not used.
priors_within = _operator(
    "priors_within",
    "Tensor prior, SymInt count",
    "Tensor",
    _priors_within,
    lambda prior, count: torch.empty_like(prior),
)


# The checks that come before an operator. `torch.compile` can trace them.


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


def on_host(name: str, value: Any) -> Tensor | None:
    """A tensor stays where it is."""
    if value is None or isinstance(value, Tensor):
        return optional(name, value)
    try:
        return torch.tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be numbers or a torch.Tensor; got {value!r}") from None


def batch(like: Tensor, boxes: Any, labels: Any, counts: Any) -> tuple[Tensor, Tensor, Any]:
    """As an operator takes it. Lists are joined, which is quicker than to pass each tensor."""
    is_list = isinstance(boxes, (list, tuple))
    if isinstance(labels, (list, tuple)) != is_list:
        raise TypeError("boxes and labels must both be tensors, or both lists with one per image")
    if not is_list:
        return constant("boxes", boxes), constant("labels", labels), on_host("counts", counts)
    check_lists(boxes, labels, counts)
    lengths = [_length(i, boxes[i], labels[i], like) for i in range(len(boxes))]
    # An empty image's dtype is often an accident, and must not change the others'.
    filled = [image for image, length in enumerate(lengths) if length]
    counts = torch.tensor(lengths, dtype=torch.int64, device="cpu")
    if not filled:
        return _floats(like, 0, 4), _floats(like, 0), counts
    return torch.cat([boxes[i] for i in filled]), torch.cat([labels[i] for i in filled]), counts


def _length(image: int, boxes: Any, labels: Any, like: Tensor) -> Any:
    shape, each = constant("boxes", boxes).shape, constant("labels", labels).shape
    if shape[1:] != (4,) and shape != (0,):
        raise ValueError(f"boxes of image {image} must have shape (N, 4); got {tuple(shape)}")
    if each != shape[:1]:
        raise ValueError(
            f"labels of image {image} must have shape ({shape[0]},), one for each box; "
            f"got {tuple(each)}"
        )
    if shape[0] and not boxes.device == labels.device == like.device:
        raise ValueError(
            f"boxes and labels of image {image} are on {boxes.device} and {labels.device}, but "
            f"logits is on {like.device}"
        )
    return shape[0]
