"""Options that commands share."""

import re
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from .._util import checks, kinds
from ..io.annotations import Annotations, Options
from ..io.reading import READERS, checked_class_names, read, with_choices
from ..io.synthetic import demo_annotations
from ..io.text import doubt_about_ids, read_class_names
from ..jobs.batches import DATA_RULES
from ..priors.presets import PRESETS

ImageSize = Annotated[
    str | None,
    typer.Option(metavar="HxW", help="The network's input size, where the priors allow a choice."),
]


SourceSize = Annotated[
    str | None, typer.Option(metavar="HxW", help="The size of images for which none is found.")
]
Rule = Annotated[str, typer.Option(metavar="|".join(DATA_RULES), help="How to match.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="Where to match.")]
Classes = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Class names, one per line, in label order.")
]
Format = Annotated[
    str | None, typer.Option(metavar="|".join(READERS), help="If it cannot be told from the files.")
]
YoloRows = Annotated[
    str | None,
    typer.Option(metavar="boxes|polygons", help="What long YOLO rows are, if they leave a doubt."),
]
VocOrigin = Annotated[
    int | None, typer.Option(metavar="0|1", help="The number of a VOC image's first pixel.")
]
Crowd = Annotated[
    str | None,
    typer.Option(metavar="skip|keep", help="What to do with COCO annotations that have iscrowd."),
]
ANNOTATIONS_HELP = "COCO JSON, Pascal VOC or YOLO. Without any: built-in synthetic data."
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Resize = Annotated[
    str, typer.Option(metavar="stretch|letterbox", help="How an image is brought to the input.")
]
Units = Annotated[
    str | None, typer.Option(metavar="pixels|fractions", help="Of priors in a .npy array.")
]
Variances = Annotated[
    str | None, typer.Option(metavar="V[,V,V,V]", help="Of priors in a .npy array.")
]
PRIORS_HELP = f"A priors file, a .npy array, a Caffe prototxt, or a preset: {', '.join(PRESETS)}."


def rule_and_device(rule: str, device: str) -> tuple[kinds.DataRule, kinds.Device]:
    rules, devices = DATA_RULES, get_args(kinds.Device)
    return checks.choice("rule", rule, rules), checks.choice("device", device, devices)


def checked_resize(resize: str) -> kinds.Resize:
    choices: tuple[kinds.Resize, ...] = get_args(kinds.Resize)
    return checks.choice("resize", resize, choices)


def read_or_demo(
    path: Path | None, format: str | None, reading: Options, device: str
) -> tuple[str, Annotations]:
    """A name for the data, and the data."""
    if path is None:
        return "the built-in synthetic data", demo_annotations(device)
    return path.absolute().name, read(path, format, reading)


def reading_options(
    source_size: str | None,
    classes: Path | None,
    resize: kinds.Resize,
    yolo_rows: str | None,
    voc_origin: int | None,
    crowd: str | None,
) -> Options:
    size = (
        None
        if source_size is None
        else checks.size("--source-size", parse_size("--source-size", source_size))
    )
    names = None if classes is None else checked_class_names(read_class_names(classes))
    doubt = None if classes is None else doubt_about_ids(classes)
    options = Options(size, names, may_assume_size=resize == "stretch", names_doubt=doubt)
    return with_choices(options, yolo_rows, voc_origin, crowd)


def parse_size(option: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", text)
    if not match:
        raise ValueError(f"{option} must be HxW, such as 480x640, or one number; got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def parse_numbers(option: str, text: str) -> list[Any]:
    try:
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{option} must be numbers with commas between; got {text!r}") from None
