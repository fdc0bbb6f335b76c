"""The parts of Caffe's protobuf schema that decide priors, and the parser for its text format."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._util.checks import require

_WINDOW = "kernel_h kernel_w stride_h stride_w pad_h pad_w"
# For each message, the fields of each type. A star marks a repeated type.
_SCHEMA = {
    "Net": {"string*": "input", "Shape*": "input_shape", "int64*": "input_dim", "Layer*": "layer"},
    "Shape": {"int64*": "dim"},
    "Layer": {
        "string": "name type",
        "string*": "bottom top",
        "State*": "include exclude",
        "Convolution": "convolution_param",
        "Pooling": "pooling_param",
        "PriorBox": "prior_box_param",
        "Input": "input_param dummy_data_param",
        "Size": "memory_data_param image_data_param",
        "Transform": "transform_param",
        "Axis": "concat_param slice_param crop_param tile_param flatten_param",
        "Reshape": "reshape_param",
        "Permute": "permute_param",
        "Interp": "interp_param",
        "Upsample": "upsample_param",
        "Reorg": "reorg_param",
        "Head": "detection_output_param multibox_loss_param",
    },
    "State": {"Phase": "phase"},
    "Convolution": {
        "uint32": f"num_output {_WINDOW}",
        "uint32*": "kernel_size stride pad dilation",
    },
    "Pooling": {
        "uint32": _WINDOW,
        "uint32*": "kernel_size stride pad",
        "bool": "global_pooling ceil_mode",
        "Rounding": "round_mode",
    },
    # Doubles, so that 0.1 is still 0.1 to the reader. PriorBox rounds them to float32.
    "PriorBox": {
        "double*": "min_size max_size aspect_ratio variance",
        "double": "step step_h step_w offset",
        "bool": "flip clip",
        "uint32": "img_size img_h img_w",
    },
    "Input": {"Shape*": "shape"},
    "Reshape": {"Shape": "shape", "int32": "axis num_axes"},
    "Permute": {"uint32*": "order"},
    # Forks give these fields different types. This one takes them all.
    "Interp": {"double*": "height width zoom_factor shrink_factor pad_beg pad_end"},
    "Upsample": {"double*": "scale upsample_h upsample_w"},
    "Reorg": {"double*": "stride", "bool": "reverse"},
    "Size": {"uint32": "height width new_height new_width"},
    "Transform": {"uint32": "crop_size crop_h crop_w", "Resize*": "resize_param"},
    "Resize": {"uint32": "height width", "ResizeMode": "resize_mode"},
    "Axis": {"int32": "axis end_axis concat_dim slice_dim tiles", "uint32*": "slice_point"},
    "Head": {"uint32": "num_classes", "bool": "share_location"},
}
_HARMLESS = {
    "bias_filler",
    "bias_term",
    "engine",
    "force_nd_im2col",
    "group",
    "pool",
    "weight_filler",
}
TRAIN, TEST = 0, 1
FLOOR = 1
FIT_SMALL_SIZE = 2
_ENUMS = {
    "Phase": {"TRAIN": TRAIN, "TEST": TEST},
    "Rounding": {"CEIL": 0, "FLOOR": FLOOR},
    "ResizeMode": {"WARP": 1, "FIT_SMALL_SIZE": FIT_SMALL_SIZE, "FIT_LARGE_SIZE_AND_PAD": 3},
}
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(?P<word>[\w.+-]+)|\S""")
_UNREADABLE = "not a prototxt that fastprior can read"


@functools.cache
def _net_class() -> Any:
    descriptors = require("google.protobuf.descriptor_pb2", "formats")
    descriptor_pool = require("google.protobuf.descriptor_pool", "formats")
    message_factory = require("google.protobuf.message_factory", "formats")

    file = descriptors.FileDescriptorProto(name="caffe.proto", package="caffe", syntax="proto2")
    for name, values in _ENUMS.items():
        file.enum_type.add(name=name, value=[{"name": k, "number": n} for k, n in values.items()])
    for name, groups in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for kind, names in groups.items():
            label, kind = "LABEL_REPEATED" if "*" in kind else "LABEL_OPTIONAL", kind.rstrip("*")
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            for field in names.split():
                message.field.add(name=field, number=len(message.field) + 1, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.Net"))


def parse_net(path: Path) -> tuple[Any, list[str]]:
    """The net, and the unknown fields that may change a feature map's size."""
    net, doubtful = _net_class()(), set()
    text_format = require("google.protobuf.text_format", "formats")

    # Comments may be in any encoding.
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError("not UTF-8 text, so no prototxt (weights and .npy files are not read)")
    try:
        text_format.Parse(text, net, allow_unknown_field=True)  # Forks add fields everywhere.
    except text_format.ParseError as error:
        raise ValueError(f"{_UNREADABLE}: {str(error)[:300]}") from None
    except RecursionError:
        raise ValueError("its blocks are nested too deeply") from None
    for kind, field, start in _unknown_fields(text, net.DESCRIPTOR):
        if kind == "PriorBox":  # Skipping it would change the priors.
            line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
            raise ValueError(
                f'{_UNREADABLE}: {line}:{column} : prior_box_param has no field named "{field}"'
            )
        if kind in ("Convolution", "Pooling", "Interp", "Upsample", "Reorg"):
            doubtful.add(field)
    return net, sorted(doubtful - _HARMLESS)


def _unknown_fields(text: str, root: Any) -> Iterator[tuple[str, str, int]]:
    """The message, name and position of each field that the parser skipped without a word."""
    tokens = (token for token in _TOKEN.finditer(text) if token[0][0] != "#")
    # The type of the block that we are in, and of the one that a brace would open; None if unknown.
    kind, inner, outer = root, None, []
    for token, following in itertools.pairwise(tokens):
        if token[0] in "{<":
            outer.append((kind, inner))
            kind, inner = inner, None
        elif token[0] in "}>":
            kind, inner = outer.pop()
        elif kind and token["word"] and following[0] in ":{<[":
            field = kind.fields_by_name.get(token[0])
            inner = field and field.message_type
            if not field:
                yield kind.name, token[0], token.start()


def given(message: Any, field: str, default: Any) -> Any:
    return getattr(message, field) if message.HasField(field) else default
