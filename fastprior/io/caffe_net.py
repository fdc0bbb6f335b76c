"""A Caffe network as a graph of blobs, with the height and width of each."""

from dataclasses import dataclass
from typing import Any

from .caffe_schema import FIT_SMALL_SIZE, FLOOR, TEST, TRAIN, given

Pair = tuple[int, int]

CONVOLUTIONS = {"Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution"}
KEEP_SIZE = {
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "PReLU", "Power", "ReLU", "ReLU6"),
    *("Sigmoid", "Softmax", "Swish", "TanH", "Threshold", "Dropout", "Eltwise", "Split"),
    *("BatchNorm", "Bias", "BN", "LRN", "MVN", "Normalize", "Scale", "ShuffleChannel"),
}


@dataclass(frozen=True, eq=False)
class Blob:
    layer: Any  # None for one of the net's own inputs
    bottoms: list["Blob"]
    # Or why there is none. That is an error only if a PriorBox needs the size.
    size: Pair | str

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

    def source(name: str, dims: Any) -> Pair | str:
        if image_size and name in images:
            return image_size
        if len(dims) == 4 and min(dims[2:]) > 0:
            return dims[2], dims[3]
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
                _size(layer, bottoms, i) if bottoms else source(name, _dims(layer, i)),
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
    """The N, C, H, W that a data layer states for one of its tops."""
    if shapes := layer.input_param.shape or layer.dummy_data_param.shape:
        return shapes[min(top, len(shapes) - 1)].dim
    transform, memory, listed = (
        layer.transform_param,
        layer.memory_data_param,
        layer.image_data_param,
    )
    resize = transform.resize_param
    # A crop follows any resize.
    stated = [
        (transform.crop_size, transform.crop_size),
        (transform.crop_h, transform.crop_w),
        (0, 0) if resize.resize_mode == FIT_SMALL_SIZE else (resize.height, resize.width),
        (listed.new_height, listed.new_width),
        (memory.height, memory.width),
    ]
    return next(((1, 1, *size) for size in stated if all(size)), ())


def _size(layer: Any, bottoms: list[Blob], top: int) -> Pair | str:
    try:
        size = _output_size(layer, bottoms, top)
    except ValueError as error:
        return str(error)
    if min(size) < 1:
        return f"layer {layer.name!r} has no output: its input of {bottoms[0].size} is too small"
    return size


def _output_size(layer: Any, bottoms: list[Blob], top: int) -> Pair:
    size = bottoms[min(top, len(bottoms) - 1) if layer.type in CONVOLUTIONS else 0].known_size()
    if layer.type in CONVOLUTIONS:
        return _convolved(layer, size, 0), _convolved(layer, size, 1)
    if layer.type == "Pooling":
        return _pooled(layer, size, 0), _pooled(layer, size, 1)
    if layer.type == "Concat":
        axis = given(layer.concat_param, "concat_dim", given(layer.concat_param, "axis", 1)) % 4
        if axis < 2:
            return size
        total = sum(bottom.known_size()[axis - 2] for bottom in bottoms)
        return (total, size[1]) if axis == 2 else (size[0], total)
    if layer.type == "Crop":
        model = bottoms[-1].known_size()
        return (size[0], model[1]) if given(layer.crop_param, "axis", 2) % 4 == 3 else model
    sliced = given(layer.slice_param, "slice_dim", given(layer.slice_param, "axis", 1)) % 4
    if layer.type in KEEP_SIZE or (layer.type == "Slice" and sliced < 2):
        return size
    raise ValueError(
        f"cannot work out the output size of layer {layer.name!r} of type {layer.type!r}, "
        "which lies on the way to a PriorBox"
    )


def _window(layer: Any, param: Any, axis: int) -> list[int]:
    """Kernel, stride and pad along one axis."""
    window = []
    for name, default in (("kernel_size", 0), ("stride", 1), ("pad", 0)):
        if layer.type == "Pooling":
            both = given(param, name, default)
        else:
            both = _along(getattr(param, name), axis, default)
        window.append(given(param, f"{name.removesuffix('_size')}_{'hw'[axis]}", both))
    if not (window[0] and window[1]):
        raise ValueError(f"layer {layer.name!r} needs a positive kernel size and stride")
    return window


def _along(values: Any, axis: int, default: int) -> int:
    return int(values[min(axis, len(values) - 1)]) if values else default


def _convolved(layer: Any, size: Pair, axis: int) -> int:
    kernel, stride, pad = _window(layer, layer.convolution_param, axis)
    extent = _along(layer.convolution_param.dilation, axis, 1) * (kernel - 1) + 1
    if layer.type == "Deconvolution":
        return stride * (size[axis] - 1) + extent - 2 * pad
    return (size[axis] + 2 * pad - extent) // stride + 1


def _pooled(layer: Any, size: Pair, axis: int) -> int:
    param = layer.pooling_param
    if param.global_pooling:
        return 1
    kernel, stride, pad = _window(layer, param, axis)
    span = size[axis] + 2 * pad - kernel
    rounds_down = param.round_mode == FLOOR or not given(param, "ceil_mode", True)
    cells = (span // stride if rounds_down else -(-span // stride)) + 1
    # With padding on either axis, Caffe drops a last window that would start in the padding.
    padded = pad or _window(layer, param, 1 - axis)[2]
    return cells - 1 if padded and (cells - 1) * stride >= size[axis] + pad else cells
