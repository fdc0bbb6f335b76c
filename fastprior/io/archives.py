"""Opens an .npz without pickle, and turns whatever is wrong with it into one ValueError."""

import os
import zipfile
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from .._core.records import Array
from .._inputs.kinds import FilePath

Loaded = TypeVar("Loaded")


def load_archive(
    path: FilePath, kind: str, parse: Callable[[Mapping[str, Array]], Loaded]
) -> Loaded:
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not an .npz archive, or it is cut short")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return parse(archive)
        # Damage surfaces as any of a dozen kinds, from zipfile, zlib, tokenize, ast and NumPy.
        except Exception as error:
            cause = error.args[0] if isinstance(error, KeyError) else error
            raise ValueError(f"cannot load {os.fspath(path)} as {kind}: {cause}") from None


def checked_version(archive: Mapping[str, Array], key: str, latest: int) -> int:
    version = archive[key].tolist()
    if version not in range(1, latest + 1):
        raise ValueError(
            f"it has format version {version!r}, and this fastprior reads up to version {latest}; "
            "upgrade fastprior"
        )
    return int(version)
