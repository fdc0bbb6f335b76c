"""Options that commands share."""

import re
from typing import Annotated

import typer

from ..priors.presets import preset
from ..priors.prior_set import PriorSet

ImageSize = Annotated[
    str | None,
    typer.Option(metavar="HxW", help="The network's input size, where the priors allow a choice."),
]


def load_priors(source: str, image_size: str | None) -> PriorSet:
    return preset(source, None if image_size is None else _parse_size(image_size))


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", text)
    if not match:
        raise ValueError(f"--image-size must be HxW, such as 480x640, or one number; got {text!r}")
    return int(match[1]), int(match[2] or match[1])
