"""Options that commands share."""

import functools
import inspect
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import numpy as np
import typer

from .._util import checks, kinds
from ..io.annotations import Annotations
from ..io.archives import load_priors
from ..io.folders import doubt_about_ids, read_class_names
from ..io.options import Options, checked_options
from ..io.prototxt import read_prototxt
from ..io.reading import FORMATS, TABLE_SUFFIXES, identify, read
from ..io.synthetic import demo_annotations
from ..jobs.batches import DATA_RULES
from ..priors.presets import PRESETS, preset
from ..priors.prior_set import PriorSet, checked_priors
from .terminal import progress_bar

ImageSize = Annotated[
    str | None,
    typer.Option(metavar="HxW", help="The network's input size, where the priors allow a choice."),
]
Rule = Annotated[str, typer.Option(metavar="|".join(DATA_RULES), help="How to match.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="Where to match.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Resize = Annotated[
    str | None,
    typer.Option(
        metavar="stretch|letterbox",
        help="How an image is brought to the input. By default as the priors were fitted.",
    ),
]
Units = Annotated[
    str | None,
    typer.Option(metavar="pixels|fractions", help="Of priors in a .npy array; else of a table."),
]
Variances = Annotated[
    str | None, typer.Option(metavar="V[,V,V,V]", help="Of priors in a .npy array.")
]
ANNOTATIONS_HELP = (
    "COCO JSON, Pascal VOC, YOLO, Parquet, CSV or Arrow. Without any: built-in synthetic data."
)
PRIORS_HELP = f"A priors file, a .npy array, a Caffe prototxt, or a preset: {', '.join(PRESETS)}."


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


class Reading(NamedTuple):
    """The options of every command that reads annotations."""

    classes: Annotated[Path | None, _option("FILE", "Class names, one per line, in label order.")]
    format: Annotated[str | None, _option("|".join(FORMATS), "If the files do not tell.")]
    source_size: Annotated[str | None, _option("HxW", "The size of images that give none.")]
    yolo_rows: Annotated[str | None, _option("boxes|polygons", "What long YOLO rows are.")]
    voc_origin: Annotated[int | None, _option("0|1", "The number of a VOC image's first pixel.")]
    crowd: Annotated[str | None, _option("skip|keep", "What to do with boxes that have iscrowd.")]
    box_format: Annotated[str | None, _option("xyxy|xywh|cxcywh", "Of a table's boxes.")]
    box_units: Annotated[str | None, _option("pixels|fractions", "Of a table's boxes.")]
    columns: Annotated[list[str] | None, _option("OURS=THEIRS,...", "A table's names for ours.")]

    def with_units(
        self, units: str | None, priors: Sequence[str | None], sources: Sequence[Path | None]
    ) -> "Reading":
        """`--units` is of priors in a .npy array. Without any, it can only mean a table's."""
        if self.box_units or not units or any(str(n).lower().endswith(".npy") for n in priors):
            return self
        formats = {path and identify(path, self.format)[1] for path in sources}
        return self._replace(box_units=units) if formats <= {*TABLE_SUFFIXES.values()} else self

    def options(self, resize: kinds.Resize) -> Options:
        size = self.source_size and checks.size(
            "--source-size", parse_size("--source-size", self.source_size)
        )
        pairs = [pair.partition("=") for text in self.columns or () for pair in text.split(",")]
        if not all(theirs for _, _, theirs in pairs):
            raise ValueError(f"--columns must be such as category=species; got {self.columns}")
        columns = {ours.strip(): theirs.strip() for ours, _, theirs in pairs}
        names = read_class_names(self.classes) if self.classes else None
        choices = self.yolo_rows, self.voc_origin, self.crowd, self.box_format, self.box_units
        return checked_options(size or None, names, *choices, columns or None)._replace(
            may_assume_size=resize == "stretch",
            names_doubt=doubt_about_ids(self.classes) if self.classes else None,
        )

    def read(self, path: Path | None, resize: kinds.Resize, device: str) -> tuple[str, Annotations]:
        """A name for the data, and the data."""
        options = self.options(resize)
        if path is None:
            return "the built-in synthetic data", demo_annotations(device)
        with progress_bar() as stage:
            return path.absolute().name, read(path, self.format, options, stage("Reading"))


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of the `Reading` that is its first parameter."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(Reading(*map(given.pop, Reading._fields)), **given)

    own = list(inspect.signature(command).parameters.values())[1:]
    own += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in Reading.__annotations__.items()
    ]
    vars(with_options)["__signature__"] = inspect.Signature(own)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return with_options


def rule_and_device(rule: str, device: str) -> tuple[kinds.DataRule, kinds.Device]:
    rules, devices = DATA_RULES, get_args(kinds.Device)
    return checks.choice("rule", rule, rules), checks.choice("device", device, devices)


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


# What `--priors` can name.


def priors_named(
    source: str,
    image_size: str | None,
    units: str | None = None,
    variances: str | None = None,
    needs_variances: bool = False,
) -> PriorSet:
    size = None if image_size is None else parse_size("--image-size", image_size)
    path = Path(source)
    is_file = source.lower() not in PRESETS and (
        path.suffix or path.name != source or path.is_file()
    )
    if is_file and path.suffix.lower() == ".npy":
        return _from_array(path, size, units, variances, needs_variances)
    if variances is not None:
        raise ValueError(f"--variances goes with a .npy array, and {source} has its own")
    if not is_file:
        return preset(checks.choice("preset", source.lower(), PRESETS), size)
    if not (path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)):
        return read_prototxt(path, size)
    priors = load_priors(path)
    if size not in (None, priors.image_size):
        raise ValueError(
            "{} holds priors for {}x{}, not for --image-size {}".format(
                path, *priors.image_size, image_size
            )
        )
    return priors


def _from_array(
    path: Path,
    size: tuple[int, int] | None,
    units: str | None,
    variances: str | None,
    needs_variances: bool,
) -> PriorSet:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError:
        raise
    except Exception as error:  # Damage surfaces as many kinds.
        raise ValueError(f"cannot load {path} as a .npy array: {error}") from None
    boxes = checked_priors(str(path), array)
    lacking = {
        "--image-size": size is None,
        "--units pixels|fractions": units is None,
        "--variances (SSD's are 0.1,0.1,0.2,0.2)": needs_variances and variances is None,
    }
    if size is None or any(lacking.values()):
        options = " and ".join(option for option, lacks in lacking.items() if lacks)
        raise ValueError(f"{path} holds only corners: pass {options}")
    return PriorSet(
        boxes,
        image_size=size,
        normalized=checks.choice("--units", units, ("pixels", "fractions")) == "fractions",
        variances=1 if variances is None else parse_numbers("--variances", variances),
    )
