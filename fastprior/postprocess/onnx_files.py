"""The family of an ONNX file, from its shapes and the metadata that Ultralytics writes."""

import ast
import os
import reprlib
from collections.abc import Mapping, Sized
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias

from .._core.types import FLOAT32
from .._util import checks
from .._util.checks import require
from ..priors.generators import YOLOV5_ANCHORS
from .diagnosis import fitting_families, refuse_shapes
from .families import FAMILIES, FamilyName, named_row
from .family import P6_STRIDES, Family, has_column
from .layouts import TRANSFORMERS_OUTPUTS, Given, match
from .letterbox import Pair, height_and_width


class _Session(Protocol):
    def get_modelmeta(self) -> Any: ...


class _ModelProto(Protocol):
    @property
    def graph(self) -> Any: ...


OnnxModel: TypeAlias = _Session | _ModelProto
_Sides: TypeAlias = tuple[int | None, ...]  # None where a side is dynamic

# For each task: its heads, then the family of its raw output and that of its finished rows.
_TASKS: dict[str, tuple[tuple[str, ...], FamilyName, FamilyName]] = {
    "detect": (("Detect", "v10Detect", "WorldDetect", "YOLOEDetect"), "yolov8", "yolo-end2end"),
    "segment": (
        ("Segment", "Segment26", "YOLOESegment", "YOLOESegment26"),
        "yolov8-seg",
        "yolo-end2end-seg",
    ),
    "pose": (("Pose", "Pose26"), "yolov8-pose", "yolo-end2end-pose"),
    "obb": (("OBB", "OBB26"), "yolov8-obb", "yolo-end2end-obb"),
}
_LONGEST_LITERAL = 10_000_000  # characters


class _Interface(NamedTuple):
    metadata: Mapping[str, str]
    inputs: list[_Sides]
    outputs: dict[str, _Sides]


def family_of(model: Any, named: Any, image_size: Pair | None) -> tuple[str, Family]:
    """Its name and its row. `named` and `image_size` are what the user says, if anything."""
    file = _interface(model)
    fixed = _input_size(file)
    if fixed and image_size not in (None, fixed):
        raise ValueError(f"image_size is {image_size}, but the model's input is {fixed}")
    name, row = named_row("family", _name_in(file, fixed or image_size) if named is None else named)
    try:
        row = replace(row, dynamic=not fixed, **_settings_in(file, row, fixed))
    except (TypeError, ValueError) as error:
        raise ValueError(f"the model's metadata is unusable: {error}") from None
    given = _fixed_outputs(file)
    if row.anchors == YOLOV5_ANCHORS and row.strides == P6_STRIDES[:3]:
        deeper = replace(row, strides=P6_STRIDES)
        is_deeper = match(deeper, given) if fixed and given else file.metadata.get("stride") == "64"
        row = deeper if is_deeper else row
    if named is None and fixed and given:  # Shapes that belie the metadata are an error now.
        row = replace(
            row, strides=(match(row, given) or refuse_shapes(name, row, given)).family.strides
        )
    return name, row


def _interface(model: Any) -> _Interface:
    if isinstance(model, str | os.PathLike):
        model = _load(os.fspath(model))
    if hasattr(model, "get_modelmeta"):
        return _Interface(
            model.get_modelmeta().custom_metadata_map,
            [_sides(value.shape) for value in model.get_inputs()],
            {value.name: _sides(value.shape) for value in model.get_outputs()},
        )
    if not hasattr(model, "metadata_props"):
        raise TypeError(
            f"model must be a path, an InferenceSession or a ModelProto; got {type(model).__name__}"
        )

    def sides(value: Any) -> _Sides:
        return _sides([side.dim_value for side in value.type.tensor_type.shape.dim])

    weights = {tensor.name for tensor in model.graph.initializer}
    return _Interface(
        {entry.key: entry.value for entry in model.metadata_props},
        [sides(value) for value in model.graph.input if value.name not in weights],
        {value.name: sides(value) for value in model.graph.output},
    )


def _load(path: str) -> Any:
    with open(path, "rb") as file:  # So that a missing file is Python's usual error.
        by_runtime = not find_spec("onnx") and find_spec("onnxruntime")
        library = require("onnxruntime" if by_runtime else "onnx", "onnx")
        try:
            if by_runtime:
                return library.InferenceSession(path, providers=["CPUExecutionProvider"])
            model = library.load_model_from_string(file.read())
        except Exception as error:  # Neither library's errors have a narrower base.
            raise ValueError(f"{path!r} is not an ONNX model: {error}") from None
    if not model.graph.output:
        raise ValueError(f"{path!r} is not an ONNX model: it has no outputs")
    return model


def _sides(shape: Any) -> _Sides:
    return tuple(side if isinstance(side, int) and side > 0 else None for side in shape or ())


def _input_size(file: _Interface) -> Pair | None:
    """Of the first input with four axes, whose channels may come first or last."""
    for shape in file.inputs:
        if len(shape) == 4:
            height, width = height_and_width(shape)
            return (height, width) if height and width else None
    return None


def _is_transformers(file: _Interface) -> bool:
    return all(key in file.outputs for key in TRANSFORMERS_OUTPUTS)


def _fixed_outputs(file: _Interface) -> list[Given]:
    """For one image. None at all if another side is dynamic."""
    given = []
    for name in TRANSFORMERS_OUTPUTS if _is_transformers(file) else file.outputs:
        sides = tuple(side for side in file.outputs[name][1:] if side)
        if not sides or len(sides) + 1 != len(file.outputs[name]):
            return []
        given.append(Given(name, (1, *sides), (), FLOAT32))
    return given


def _literal(file: _Interface, key: str) -> Any:
    """Ultralytics writes Python's literals. They are parsed, and nothing is run."""
    text = file.metadata.get(key)
    if text is not None and len(text) > _LONGEST_LITERAL:
        raise ValueError(f"the metadata's {key} has over {_LONGEST_LITERAL:,} characters")
    try:
        return None if text is None else ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"the metadata's {key} is no literal: {reprlib.repr(text)}") from None


def _name_in(file: _Interface, size: Pair | None) -> FamilyName:
    task, head = file.metadata.get("task", ""), file.metadata.get("head")
    if head == "RTDETRDecoder":
        return "rt-detr-ultralytics"
    if task not in _TASKS:
        cause = f"its task is {reprlib.repr(task)}" if task else "it has no metadata that tells"
        _refuse(file, size, cause)
    heads, raw, finished = _TASKS[task]
    if head is not None and head not in heads:
        _refuse(file, size, f"its head is {reprlib.repr(head)}")
    options = _literal(file, "args")
    if _literal(file, "end2end") or (isinstance(options, dict) and options.get("nms")):
        return finished
    return raw if head or task != "detect" else _detector_without_head(file, size)


def _detector_without_head(file: _Interface, size: Pair | None) -> FamilyName:
    """Older files name none. RT-DETR's output is (B, 300, 4 + C) there, YOLOv10's (B, 300, 6) and
    the other YOLOs' (B, 4 + C, N). Where that leaves it open, the description names the model."""
    sides, names = next(iter(file.outputs.values()), ()), _literal(file, "names")
    columns = 4 + len(names) if isinstance(names, Sized) else None
    fits: dict[FamilyName, bool] = {
        "yolov8": sides[1:2] == (columns,),
        "yolo-end2end": sides[2:] == (6,),
        "rt-detr-ultralytics-raw": sides[2:] == (columns,),
    }
    fitting = [name for name, does in fits.items() if does and columns]
    if len(fitting) == 1:
        return fitting[0]
    description = file.metadata.get("description", "").lower()
    if "detr" in description:
        return "rt-detr-ultralytics-raw"
    if "yolov10" in description:
        return "yolo-end2end"
    if sides[2:] == (6,):
        _refuse(file, size, "its metadata names no head")
    return "yolov8"


def _refuse(file: _Interface, size: Pair | None, cause: str) -> NoReturn:
    fitting = " or ".join(fitting_families(size or 640, _fixed_outputs(file)))
    if not _fixed_outputs(file) and _is_transformers(file):
        fitting = " or ".join(name for name, row in FAMILIES.items() if _is_detr(row))
    shapes = ", ".join(str(sides).replace("None", "?") for sides in file.outputs.values())
    cure = (
        f"fit {fitting}. Pass the right one"
        if fitting
        else "fit none for sure. Pass a name or a Family"
    )
    raise ValueError(
        f"the model's family is unknown: {cause}. Its outputs of shape {shapes} {cure} as family"
    )


def _is_detr(row: Family) -> bool:
    return row.normalized and not has_column(row, "label")


def _settings_in(file: _Interface, row: Family, fixed: Pair | None) -> dict[str, Any]:
    settings: dict[str, Any] = {"image_size": fixed or _literal(file, "imgsz") or row.image_size}
    if len(file.outputs) > 1:
        settings["output_names"] = list(file.outputs)
    if "stride" not in file.metadata:  # Others may mean something else by the other keys.
        return settings
    if names := _literal(file, "names"):
        settings.update(class_names=names, classes=len(names))
    if row.points and (shape := _literal(file, "kpt_shape")):
        if not (checks.is_list(shape) and len(shape) == 2 and shape[1] in (2, 3)):
            raise ValueError(f"kpt_shape must be [K, 2] or [K, 3]; got {reprlib.repr(shape)}")
        settings.update(points=shape[0], visibility=shape[1] == 3)
    if row.coding == "cxcywh" and row.strides and not row.anchors:
        settings["strides"] = None
    if "strides" in settings or has_column(row, "label"):
        settings["coarsest_stride"] = _literal(file, "stride")
    for sides in file.outputs.values() if row.prototypes else ():
        if len(sides) == 4:
            settings.update(_prototype_settings(file, sides[1:], fixed))
    return settings


def _prototype_settings(file: _Interface, sides: _Sides, fixed: Pair | None) -> dict[str, Any]:
    """Their number is fixed, and their map has the input's proportions."""

    def fits(count: int | None, rows: int | None, columns: int | None) -> bool:
        if fixed and rows and columns:
            return bool(count) and rows * fixed[1] == columns * fixed[0]
        return bool(count)

    layouts = {False: sides, True: (sides[2], *sides[:2])}
    fitting = [is_last for is_last, layout in layouts.items() if fits(*layout)]
    # Where both fit, Ultralytics has the channels first. But a converter may have moved them.
    is_converted = any(len(own) == 4 and height_and_width(own) != own[2:] for own in file.inputs)
    if is_converted and len(set(sides)) == 1:  # No call's shapes could tell, so follow the input.
        fitting = fitting[1:]
    if not fitting or (len(fitting) > 1 and is_converted):
        return {}
    count, rows, _ = layouts[fitting[0]]
    stride = {"prototype_stride": round(fixed[0] / rows)} if fixed and rows else {}
    return {"channels_last": fitting[0], "prototypes": count, **stride}
