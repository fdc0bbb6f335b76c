"""Options that commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ..io.prototxt import read_prototxt
from ..priors.presets import PRESETS, preset
from ..priors.prior_set import PriorSet

ImageSize = Annotated[
    str | None,
    typer.Option(metavar="HxW", help="The network's input size, where the priors allow a choice."),
]


PRIORS_HELP = f"A Caffe prototxt, or a preset: {', '.join(PRESETS)}."


def load_priors(source: str, image_size: str | None) -> PriorSet:
    size = None if image_size is None else _parse_size(image_size)
    path = Path(source)
    if source.lower() not in PRESETS and (path.suffix or path.name != source or path.is_file()):
        return read_prototxt(path, size)
    return preset(source.lower(), size)


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", text)
    if not match:
        raise ValueError(f"--image-size must be HxW, such as 480x640, or one number; got {text!r}")
    return int(match[1]), int(match[2] or match[1])
