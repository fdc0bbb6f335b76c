"""What `--priors` can name."""

import zipfile
from pathlib import Path

import numpy as np

from .._util import checks
from ..io.priors_file import load_priors
from ..io.prototxt import read_prototxt
from ..priors.presets import PRESETS, preset
from ..priors.prior_set import PriorSet, checked_priors
from .options import parse_numbers, parse_size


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
