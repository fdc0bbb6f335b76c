"""The shapes of a Caffe network's layers, from which its priors follow."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .caffe_schema import FIT_SMALL_SIZE, FLOOR, TEST, TRAIN, given

# The shape of each kind of Caffe layer's output. A rule's ValueError says why there is none.

# None where the file does not tell, as it often does not for the batch and the channels.
Shape = tuple[int | None, ...]
# Called with a layer, the shapes of its bottoms and the number of a top.
Rule = Callable[[Any, list[Shape], int], Shape]

CONVOLUTIONS = {"Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution"}
KEEP_SIZE = {
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "PReLU", "Power", "ReLU", "ReLU6"),
    *("Sigmoid", "Softmax", "Swish", "TanH", "Threshold", "Dropout", "Eltwise", "Split"),
    *("BatchNorm", "Bias", "BN", "LRN", "MVN", "Normalize", "Scale", "ShuffleChannel"),
    *("HardSigmoid", "HardSwish", "LeakyReLU", "Mish", "Normalization", "RReLU", "SELU"),
}


def _map_size(shape: Shape) -> tuple[int, int]:
    if len(shape) != 4 or shape[2] is None or shape[3] is None:
        raise ValueError(f"its input of shape {shape} is no feature map of known size")
    return shape[2], shape[3]


def _axis(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"its input has no axis {axis}")
    return axis % len(shape)


def _with(shape: Shape, axis: int, length: int | None) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _if_known(combine: Callable[[Any], int], lengths: Shape) -> int | None:
    return None if None in lengths else combine(lengths)


def _convolution(layer: Any, inputs: list[Shape], top: int) -> Shape:
    shape = inputs[min(top, len(inputs) - 1)]
    sides = (_convolved(layer, side, axis) for axis, side in enumerate(_map_size(shape)))
    return shape[0], layer.convolution_param.num_output or None, *sides


def _pooling(layer: Any, inputs: list[Shape], top: int) -> Shape:
    sides = (_pooled(layer, side, axis) for axis, side in enumerate(_map_size(inputs[0])))
    return *inputs[0][:2], *sides


def _concat(layer: Any, inputs: list[Shape], top: int) -> Shape:
    param = layer.concat_param
    axis = _axis(given(param, "concat_dim", given(param, "axis", 1)), inputs[0])
    lengths = tuple(shape[axis] if axis < len(shape) else None for shape in inputs)
    return _with(inputs[0], axis, _if_known(sum, lengths))


def _slice(layer: Any, inputs: list[Shape], top: int) -> Shape:
    param, parts = layer.slice_param, max(len(layer.top), 1)
    axis = _axis(given(param, "slice_dim", given(param, "axis", 1)), inputs[0])
    length, points = inputs[0][axis], list(param.slice_point)
    if length is None:
        return inputs[0]
    if len(points) == parts - 1 or (not points and length % parts == 0):
        edges = [0, *(points or range(length // parts, length, length // parts)), length]
        return _with(inputs[0], axis, edges[top + 1] - edges[top])
    if axis < 2:  # No prior depends on it.
        return _with(inputs[0], axis, None)
    raise ValueError(f"it does not cut {length} cells into {parts} parts")


def _crop(layer: Any, inputs: list[Shape], top: int) -> Shape:
    axis = _axis(given(layer.crop_param, "axis", 2), inputs[0])
    if len(inputs[-1]) != len(inputs[0]):
        raise ValueError("the shape that it crops to is unknown")
    return *inputs[0][:axis], *inputs[-1][axis:]


def _reshape(layer: Any, inputs: list[Shape], top: int) -> Shape:
    param, shape = layer.reshape_param, inputs[0]
    start = param.axis if param.axis >= 0 else len(shape) + param.axis + 1
    count = given(param, "num_axes", -1)
    stop = len(shape) if count < 0 else start + count
    old, dims = shape[start:stop], list(param.shape.dim)
    if not dims or dims.count(-1) > 1 or 0 in dims[len(old) :]:
        raise ValueError(f"it cannot give its input the shape {dims}")
    # A 0 copies an axis, and a -1 takes what the others leave.
    rest = tuple(side for side, dim in itertools.zip_longest(old, dims[: len(old)]) if dim != 0)
    values, stated = _if_known(math.prod, rest), math.prod(dim for dim in dims if dim > 0)
    if values and (values % stated if -1 in dims else values != stated):
        raise ValueError(f"its input of shape {shape} does not fit the shape {dims}")
    left = values and values // stated
    new = (old[i] if dim == 0 else left if dim < 0 else dim for i, dim in enumerate(dims))
    return *shape[:start], *new, *shape[stop:]


def _flatten(layer: Any, inputs: list[Shape], top: int) -> Shape:
    shape, param = inputs[0], layer.flatten_param
    start, end = _axis(given(param, "axis", 1), shape), _axis(given(param, "end_axis", -1), shape)
    return *shape[:start], _if_known(math.prod, shape[start : end + 1]), *shape[end + 1 :]


def _permute(layer: Any, inputs: list[Shape], top: int) -> Shape:
    first = [_axis(axis, inputs[0]) for axis in layer.permute_param.order]
    return tuple(inputs[0][axis] for axis in dict.fromkeys([*first, *range(len(inputs[0]))]))


def _tile(layer: Any, inputs: list[Shape], top: int) -> Shape:
    axis = _axis(given(layer.tile_param, "axis", 1), inputs[0])
    return _with(inputs[0], axis, _if_known(math.prod, (inputs[0][axis], layer.tile_param.tiles)))


def _whole(param: Any, field: str, axis: int = 0) -> int:
    """A fork's field, or 0 without it."""
    values = getattr(param, field)
    if not all(value.is_integer() for value in values):
        raise ValueError(f"its {field} is no whole number")
    return _along(values, axis, 0)


def _interp(layer: Any, inputs: list[Shape], top: int) -> Shape:
    """DeepLab's and PSPNet's, which scales the distance between the outer cells."""
    param, sides = layer.interp_param, []
    shrink, zoom = _whole(param, "shrink_factor"), _whole(param, "zoom_factor")
    for axis, side in enumerate(_map_size(inputs[0])):
        span = side + _whole(param, "pad_beg") + _whole(param, "pad_end") - 1
        stated = _whole(param, ("height", "width")[axis])
        if len(inputs) > 1:
            sides.append(_map_size(inputs[1])[axis])
        elif stated or shrink or zoom:
            sides.append(stated or span // (shrink or 1) * (zoom or 1) + 1)
        else:
            raise ValueError("it states no size")
    return *inputs[0][:2], *sides


def _upsample(layer: Any, inputs: list[Shape], top: int) -> Shape:
    param = layer.upsample_param
    sides = [
        _whole(param, f"upsample_{'hw'[axis]}") or side * _whole(param, "scale", axis)
        for axis, side in enumerate(_map_size(inputs[0]))
    ]
    if not all(sides):
        raise ValueError("it states no scale, and forks differ in their default")
    return *inputs[0][:2], *sides


def _reorg(layer: Any, inputs: list[Shape], top: int) -> Shape:
    (batch, channels, *_), (height, width) = inputs[0], _map_size(inputs[0])
    if (stride := _whole(layer.reorg_param, "stride")) < 1:
        raise ValueError("it states no stride")
    if layer.reorg_param.reverse:
        return batch, channels and channels // stride**2, height * stride, width * stride
    return batch, channels and channels * stride**2, height // stride, width // stride


RULES: dict[str, Rule] = {
    **dict.fromkeys(KEEP_SIZE, lambda layer, inputs, top: inputs[0]),
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    "Axpy": lambda layer, inputs, top: inputs[-1],  # The first bottom holds its factors.
    "Concat": _concat,
    "Crop": _crop,
    "Flatten": _flatten,
    "Interp": _interp,
    "Permute": _permute,
    "Pooling": _pooling,
    "Reorg": _reorg,
    "Reshape": _reshape,
    "Slice": _slice,
    "Tile": _tile,
    "Upsample": _upsample,
}


def _window(layer: Any, param: Any, axis: int) -> list[int]:
    """Kernel, stride and pad along one axis."""
    window = []
    for name, default in (("kernel_size", 0), ("stride", 1), ("pad", 0)):
        both = _along(getattr(param, name), axis, default)
        window.append(given(param, f"{name.removesuffix('_size')}_{'hw'[axis]}", both))
    if not (window[0] and window[1]):
        raise ValueError("it needs a positive kernel size and stride")
    return window


def _along(values: Any, axis: int, default: int) -> int:
    return int(values[min(axis, len(values) - 1)]) if values else default


def _convolved(layer: Any, size: int, axis: int) -> int:
    kernel, stride, pad = _window(layer, layer.convolution_param, axis)
    extent = _along(layer.convolution_param.dilation, axis, 1) * (kernel - 1) + 1
    if layer.type == "Deconvolution":
        return stride * (size - 1) + extent - 2 * pad
    return (size + 2 * pad - extent) // stride + 1


def _pooled(layer: Any, size: int, axis: int) -> int:
    param = layer.pooling_param
    if param.global_pooling:
        return 1
    kernel, stride, pad = _window(layer, param, axis)
    span = size + 2 * pad - kernel
    rounds_down = param.round_mode == FLOOR or not given(param, "ceil_mode", True)
    cells = (span // stride if rounds_down else -(-span // stride)) + 1
    # With padding on either axis, Caffe drops a last window that would start in the padding.
    padded = pad or _window(layer, param, 1 - axis)[2]
    return cells - 1 if padded and (cells - 1) * stride >= size + pad else cells


# A Caffe network as a graph of blobs, with the shape of each.

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Blob:
    layer: Any  # None for one of the net's own inputs
    bottoms: list["Blob"]
    # Or why there is none. That is an error only if a PriorBox needs the size.
    shape: Shape | str

    @property
    def size(self) -> Pair | str:
        match self.shape:
            case str(reason):
                return reason
            case (_, _, int(height), int(width)):
                return height, width
        return f"layer {self.layer.name!r} gives no feature map of known size, but {self.shape}"

    def known_size(self) -> Pair:
        if isinstance(self.size, str):
            raise ValueError(self.size)
        return self.size

    def made_by(self, *kinds: str) -> bool:
        return self.layer is not None and self.layer.type in kinds


def trace(net: Any, image_size: Pair | None) -> list[Blob]:
    """One blob for each layer, in the file's order. `image_size` replaces the image input's."""
    layers = _active_layers(net)
    # The image is what the PriorBox layers measure themselves against.
    images = {name for layer in layers if layer.type == "PriorBox" for name in layer.bottom[1:2]}
    for layer in reversed(layers):
        if images & set(layer.top):
            images.update(layer.bottom[:1])
    sources = [*net.input, *(top for layer in layers if not layer.bottom for top in layer.top)]
    images = images & set(sources) or set(sources[:1])

    def source(name: str, dims: Any) -> Shape | str:
        leading = [dim if dim > 0 else None for dim in (dims[:2] if len(dims) == 4 else (0, 0))]
        if image_size and name in images:
            return *leading, *image_size
        if len(dims) == 4 and min(dims[2:]) > 0:
            return *leading, dims[2], dims[3]
        return f"the file states no fixed size for input {name!r}; pass image_size (--image-size)"

    blobs, traced = {}, []
    for i, name in enumerate(net.input):
        dims = (
            net.input_shape[i].dim if i < len(net.input_shape) else net.input_dim[4 * i : 4 * i + 4]
        )
        blobs[name] = Blob(None, [], source(name, dims))
    for layer in layers:
        missing = f"layer {layer.name!r} reads a blob that no layer before it makes: "
        bottoms = [blobs.get(name) or Blob(None, [], missing + repr(name)) for name in layer.bottom]
        tops = [
            Blob(
                layer,
                bottoms,
                _shape(layer, bottoms, i) if bottoms else source(name, _dims(layer, i)),
            )
            for i, name in enumerate(layer.top or [layer.name])
        ]
        blobs.update(zip(layer.top, tops, strict=False))
        traced.append(tops[0])
    return traced


def _active_layers(net: Any) -> list[Any]:
    """Those of the TEST phase, or of TRAIN if TEST has no input."""

    def named(rules: Any, phase: int) -> bool:
        return any(given(rule, "phase", phase) == phase for rule in rules)

    for phase in (TEST, TRAIN):
        layers = [
            layer
            for layer in net.layer
            if (not layer.include or named(layer.include, phase))
            and not any(given(rule, "phase", None) == phase for rule in layer.exclude)
        ]
        if net.input or any(not layer.bottom for layer in layers):
            break
    return layers


def _dims(layer: Any, top: int) -> Any:
    """The N, C, H, W that a data layer states for one of its tops, with 0 for what it does not."""
    if shapes := layer.input_param.shape or layer.dummy_data_param.shape:
        return shapes[min(top, len(shapes) - 1)].dim
    transform, memory, listed = (
        layer.transform_param,
        layer.memory_data_param,
        layer.image_data_param,
    )
    resized = {
        (0, 0) if resize.resize_mode == FIT_SMALL_SIZE else (resize.height, resize.width)
        for resize in transform.resize_param  # Forks list several, to train at many scales.
    }
    # A crop follows any resize.
    stated = [
        (transform.crop_size, transform.crop_size),
        (transform.crop_h, transform.crop_w),
        resized.pop() if len(resized) == 1 else (0, 0),
        (listed.new_height, listed.new_width),
        (memory.height, memory.width),
    ]
    return next(((0, 0, *size) for size in stated if all(size)), ())


def _shape(layer: Any, bottoms: list[Blob], top: int) -> Shape | str:
    if isinstance(bottoms[0].shape, str):
        return bottoms[0].shape
    failure = f"cannot work out the output size of layer {layer.name!r} of type {layer.type!r}"
    if layer.type not in RULES:
        return f"{failure}, which lies on the way to a PriorBox"
    # Many layers need only their first bottom. To the others, one without a shape has no axes.
    inputs = [() if isinstance(bottom.shape, str) else bottom.shape for bottom in bottoms]
    try:
        shape = RULES[layer.type](layer, inputs, top)
    except ValueError as error:
        return next((b.shape for b in bottoms if isinstance(b.shape, str)), f"{failure}: {error}")
    if any(length is not None and length < 1 for length in shape):
        return f"layer {layer.name!r} has no output: its input of {bottoms[0].size} is too small"
    return shape
