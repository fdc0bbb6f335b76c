"""Options that commands share."""

import re
from pathlib import Path
from typing import Annotated, get_args

import typer

from .._inputs import checks, kinds
from ..assign.rules import RULES
from ..io.annotations import Options
from ..io.prototxt import read_prototxt
from ..io.reading import READERS, checked_class_names
from ..io.text import read_class_names
from ..priors.presets import PRESETS, preset
from ..priors.prior_set import PriorSet

ImageSize = Annotated[
    str | None,
    typer.Option(metavar="HxW", help="The network's input size, where the priors allow a choice."),
]


SourceSize = Annotated[
    str | None, typer.Option(metavar="HxW", help="The size of images for which none is found.")
]
Rule = Annotated[str, typer.Option(metavar="|".join(RULES), help="How to match.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="Where to match.")]
Classes = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Class names, one per line, in label order.")
]
Format = Annotated[
    str | None, typer.Option(metavar="|".join(READERS), help="If it cannot be told from the files.")
]
ANNOTATIONS_HELP = "COCO JSON, Pascal VOC or YOLO. Without any: built-in synthetic data."
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
PRIORS_HELP = f"A Caffe prototxt, or a preset: {', '.join(PRESETS)}."


def rule_and_device(rule: str, device: str) -> tuple[kinds.RuleName, kinds.Device]:
    rules, devices = get_args(kinds.RuleName), get_args(kinds.Device)
    return checks.choice("rule", rule, rules), checks.choice("device", device, devices)


def load_priors(source: str, image_size: str | None) -> PriorSet:
    size = None if image_size is None else _parse_size("--image-size", image_size)
    path = Path(source)
    if source.lower() not in PRESETS and (path.suffix or path.name != source or path.is_file()):
        return read_prototxt(path, size)
    return preset(checks.choice("preset", source.lower(), PRESETS), size)


def reading_options(source_size: str | None, classes: Path | None) -> Options:
    size = (
        None
        if source_size is None
        else checks.size("--source-size", _parse_size("--source-size", source_size))
    )
    names = None if classes is None else checked_class_names(read_class_names(classes))
    return Options(size, names, may_assume_size=True)


def _parse_size(option: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", text)
    if not match:
        raise ValueError(f"{option} must be HxW, such as 480x640, or one number; got {text!r}")
    return int(match[1]), int(match[2] or match[1])
