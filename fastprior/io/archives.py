"""Writes an .npz, and opens one without pickle. Whatever is wrong with it is one ValueError."""

import os
import zipfile
from collections.abc import Callable, Collection, Mapping
from typing import Any, BinaryIO, TypeVar

import numpy as np

from .._core.types import NumPyArray
from .._util.kinds import FilePath
from ..priors.prior_set import PRIORS_FILE_VERSION, PriorSet, levels_from

Loaded = TypeVar("Loaded")
_BLOCK = 1 << 20  # bytes


def write_archive(file: BinaryIO, arrays: Mapping[str, Any]) -> None:
    """As `np.savez`, which would copy every array on the way."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value, order="C")
            header = np.lib.format.header_data_from_array_1_0(array)
            content = array.reshape(-1).view(np.uint8)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                # A block that has had its checksum taken is still in the processor's cache.
                for start in range(0, len(content), _BLOCK):
                    member.write(content[start : start + _BLOCK].data)


def load_archive(
    path: FilePath,
    kind: str,
    parse: Callable[[Mapping[str, NumPyArray]], Loaded],
    only: Collection[str] | None = None,
) -> Loaded:
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not an .npz archive, or it is cut short")
            with zipfile.ZipFile(file) as archive:
                names = {name.removesuffix(".npy"): name for name in archive.namelist()}
                keys = [key for key in names if only is None or key in only]
                return parse({key: _array(archive, names[key]) for key in keys})
        # Damage surfaces as any of a dozen kinds, from zipfile, zlib, tokenize, ast and NumPy.
        except Exception as error:
            is_missing = isinstance(error, KeyError)
            cause = f"{error.args[0]} is not a file in the archive" if is_missing else error
            raise ValueError(f"cannot load {os.fspath(path)} as {kind}: {cause}") from None


def _array(archive: zipfile.ZipFile, name: str) -> NumPyArray:
    with archive.open(name) as member:
        try:
            return np.lib.format.read_array(member, allow_pickle=False)
        finally:
            # The checksum is tested at the end, which NumPy may not reach after a damaged header.
            while member.read(_BLOCK):
                pass


def checked_version(archive: Mapping[str, NumPyArray], key: str, latest: int) -> int:
    version = archive[key].tolist()
    if version not in range(1, latest + 1):
        raise ValueError(
            f"it has format version {version!r}, and this fastprior reads up to version {latest}; "
            "upgrade fastprior"
        )
    return int(version)


# Reads the priors file that `PriorSet.save` writes.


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
