"""Reads the priors file that `PriorSet.save` writes."""

from collections.abc import Mapping

from .._core.types import NumPyArray
from .._util.kinds import FilePath
from ..priors.prior_set import PriorSet
from ..priors.storage import PRIORS_FILE_VERSION, levels_from
from .archives import checked_version, load_archive


def load_priors(path: FilePath) -> PriorSet:
    """Read the file at `path` that `PriorSet.save` or `fastprior fit` wrote.

    Returns:
        The priors, with their levels. Any other file is a ValueError.

    >>> preset("ssd300").save("priors.npz")
    >>> load_priors("priors.npz").levels[0].cells
    (38, 38)
    """
    return load_archive(path, "a priors file", _parse)


def _parse(archive: Mapping[str, NumPyArray]) -> PriorSet:
    if "priors_version" not in archive:
        is_targets = "format_version" in archive
        raise ValueError("it is a target file" if is_targets else "fastprior did not write it")
    checked_version(archive, "priors_version", PRIORS_FILE_VERSION)
    return priors_from(archive, has_levels=True)


def priors_from(archive: Mapping[str, NumPyArray], has_levels: bool) -> PriorSet:
    priors = PriorSet(
        archive["priors"],
        image_size=archive["image_size"].tolist(),
        normalized=archive["normalized"].item(),
        variances=archive["variances"],
        level_offsets=archive["level_offsets"],
        fitted_to=archive["fitted_to"].item() or None if "fitted_to" in archive else None,
    )
    if has_levels:
        priors.__setstate__(levels_from(archive, priors.level_offsets))
    return priors
