"""Which file in the output folder is which input's shard. An input keeps the name that it has."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..io.target_file import Provenance, read_provenance
from .encoding import EncodeJob, fingerprint_of, holds, reader_for


def _names(source: Path) -> list[str]:
    """A file's stem or a folder's name, then that with more and more of its folders before it."""
    path = Path(os.path.abspath(source))
    parts = [*path.parent.parts[1:], path.name if path.is_dir() else path.stem]
    return [f"{'-'.join(parts[-count:])}.npz" for count in range(1, len(parts) + 1)]


def shard_names(sources: Sequence[Path]) -> list[str]:
    """For an empty folder: the shortest names; where those repeat, the paths below a common one."""
    names = [_names(source)[0] for source in sources]
    if len({name.casefold() for name in names}) < len(names):
        folders = [Path(os.path.abspath(source)).parent for source in sources]
        common = len(Path(os.path.commonpath(folders)).parts)
        names = [
            _names(source)[len(folder.parts) - common]
            for source, folder in zip(sources, folders, strict=True)
        ]
    owners: dict[str, Path] = {}
    for name, source in zip(names, sources, strict=True):
        if name.casefold() in owners:
            raise ValueError(f"{owners[name.casefold()]} and {source} would both write {name}")
        owners[name.casefold()] = source
    return names


def as_shards(jobs: Sequence[EncodeJob]) -> list[EncodeJob]:
    """Jobs whose outputs have `shard_names`, renamed to fit what their folder holds already."""
    pairs = [(job.source, job.output) for job in jobs if job.source and job.output]
    if not pairs:
        return list(jobs)
    folder = pairs[0][1].parent
    held = {path.name: read_provenance(path) for path in sorted(folder.glob("*.npz"))}
    owned = {shard.source: name for name, shard in held.items() if shard and shard.source}
    strays = {name: shard for name, shard in held.items() if shard is None or shard.is_orphan}
    names = [owned.get(Path(os.path.realpath(source))) for source, _ in pairs]
    for i, (source, _) in enumerate(pairs):
        names[i] = names[i] or _same_content(jobs[i], source, folder, strays)
    taken = {name.casefold() for name in held}
    for i, (source, output) in enumerate(pairs):
        names[i] = name = names[i] or _new_name(source, output, strays, taken)
        taken.add(name.casefold())
        if name in names[:i]:
            raise ValueError(f"{pairs[names.index(name)][0]} and {source} would both write {name}")
    return [
        replace(job, output=folder / str(name), is_shard=True)
        for job, name in zip(jobs, names, strict=True)
    ]


def _same_content(
    job: EncodeJob, source: Path, folder: Path, strays: dict[str, Provenance | None]
) -> str | None:
    """Take the stray that was written from this input, wherever that lay then."""
    ending = f"-{_names(source)[0]}"
    likely = {
        shard.fingerprint: name
        for name, shard in strays.items()
        if shard and f"-{name}".endswith(ending)
    }
    if not likely or not (source.is_file() or source.is_dir()):  # A pipe can be read only once.
        return None
    # The job itself reports what is wrong with its input.
    with contextlib.suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
        read_once = reader_for(job)
        same = (name for name in likely.values() if holds(folder / name, read_once()))
        if name := likely.get(fingerprint_of(job, read_once)) or next(same, None):
            del strays[name]
            return name
    return None


def _new_name(
    source: Path, output: Path, strays: dict[str, Provenance | None], taken: set[str]
) -> str:
    names = _names(source)
    for name in (output.name, *names):
        # It may be this input's. Its job rewrites a damaged one, and refuses a whole one.
        if name in strays and not getattr(strays[name], "source", None):
            del strays[name]
            return name
    for name in names[names.index(output.name) :]:
        if name.casefold() not in taken:
            if name != output.name:
                warnings.warn(f"{output} is another input's; {source} goes to {name}", stacklevel=2)
            return name
    raise ValueError(f"{output} is another input's, and no other name is free for {source}")
