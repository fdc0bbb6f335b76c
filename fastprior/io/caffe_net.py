"""A Caffe network as a graph of blobs, with the shape of each."""

from dataclasses import dataclass
from typing import Any

from .caffe_layers import RULES, Shape
from .caffe_schema import FIT_SMALL_SIZE, TEST, TRAIN, given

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
