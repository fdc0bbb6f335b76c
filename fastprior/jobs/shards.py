"""Many jobs, in this process or on a Dask cluster."""

import contextlib
import os
import pkgutil
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._util.atomic import remove_partials, replacing
from .._util.checks import require
from .._version import __version__
from ..io.target_file import (
    Provenance,
    load_targets,
    read_provenance,
    source_key,
    stored_class_names,
    write_targets,
)
from .encoding import EncodeJob, fingerprint_of, holds, reader_for, run

# What a command reports in one line, without a traceback.
USER_ERRORS = (ImportError, MemoryError, OSError, ValueError)
_CONNECT_SECONDS, _PATIENT_SECONDS = 10, 3
Outcome = tuple[EncodeJob, dict[str, Any] | Exception]


def _attempt(job: EncodeJob) -> dict[str, Any] | Exception:
    """One bad file does not stop the others."""
    try:
        return run(job)
    except USER_ERRORS as error:
        return error


def _attempt_on_worker(job: EncodeJob) -> tuple[dict[str, Any] | Exception, list[str]]:
    with collected() as texts:
        return _attempt(job), texts


def run_here(jobs: Sequence[EncodeJob]) -> Iterator[Outcome]:
    for job in jobs:
        yield job, _attempt(job)


def run_on_cluster(jobs: Sequence[EncodeJob], address: str) -> Iterator[Outcome]:
    """Workers read and write the jobs' paths themselves. Dask repeats the job of one that dies."""
    distributed = require("distributed", "dask")
    try:
        distributed.comm.get_address_host_port(address)  # Client takes 20 s to refuse a bad one.
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        _check_versions(client, address)
        futures = {client.submit(_attempt_on_worker, job, pure=False): job for job in jobs}
        for future in _as_completed(distributed, client, set(futures), address):
            try:
                outcome, texts = future.result()
            except Exception as error:  # Such as workers that keep dying, or lack fastprior.
                outcome = ValueError(f"{futures[future].source} failed on the cluster: {error!r}")
            else:
                for text in texts:
                    warnings.warn(text, stacklevel=2)
            yield futures[future], outcome
    for job in jobs:  # A job whose worker was killed may have had no second try.
        if job.output:
            remove_partials(job.output)


def _check_versions(client: Any, address: str) -> None:
    """The scheduler unpickles each job too, and says nothing to the client if it cannot."""
    question = pkgutil.resolve_name, "fastprior:__version__"
    try:
        found = {"scheduler": client.run_on_scheduler(*question)}
    except ImportError:
        found = {"scheduler": None}
    found |= {f"worker {at}": v for at, v in client.run(*question, on_error="return").items()}
    for name, version in found.items():
        if version != __version__:
            has = f"fastprior {version}" if isinstance(version, str) else "no fastprior"
            raise ValueError(
                f"the {name} of the cluster at {address} has {has}; "
                f"install fastprior {__version__} on the scheduler and on every worker"
            )


def _as_completed(distributed: Any, client: Any, pending: set[Any], address: str) -> Iterator[Any]:
    """A cluster that scales may have no worker yet, so that is a warning."""
    had_workers = True
    while pending:
        has_workers = bool(client.nthreads())
        if had_workers and not has_workers:
            warnings.warn(
                f"the scheduler at {address} has no worker; waiting for one "
                f"(start it with: dask worker {address})",
                stacklevel=2,
            )
        had_workers = has_workers
        with contextlib.suppress(TimeoutError), client.as_current():
            distributed.wait(pending, _PATIENT_SECONDS, "FIRST_COMPLETED")
        done = {future for future in pending if future.done()}
        pending -= done
        yield from done


def agree_on_labels(written: Sequence[tuple[EncodeJob, tuple[str, ...]]]) -> None:
    """Each input numbers its own classes. Shards whose labels would disagree get one list of all.

    Earlier shards in the folder that share a class with these stay as they are, and come first.
    """
    own = {job.output: names for job, names in written if job.is_shard and job.output}
    if not own or written[0][0].reading.class_names:
        return
    every = {name for names in own.values() for name in names}
    others = (path for path in sorted(next(iter(own)).parent.glob("*.npz")) if path not in own)
    earlier = [names for names in map(stored_class_names, others) if every.intersection(names)]
    start = max(earlier, key=len, default=())
    start = max(
        [start, *(names for names in own.values() if names[: len(start)] == start)], key=len
    )
    merged = (*start, *sorted(every.difference(start)))
    differing = [job for job, names in written if names != merged[: len(names)]]
    for job in differing:
        _relabel(job, merged)
    if differing:
        warnings.warn(
            "the files list different classes, so their shards were given one list of all; "
            "pass --classes to choose it",
            stacklevel=2,
        )


def _relabel(job: EncodeJob, class_names: tuple[str, ...]) -> None:
    assert job.source
    assert job.output
    shard = load_targets(job.output)
    labels = np.array([0, *(class_names.index(name) + 1 for name in shard.class_names)], np.int64)
    is_box = shard.sparse.labels > 0
    shard.sparse.labels[is_box] = labels[shard.sparse.labels[is_box]]
    shard = replace(shard, class_names=class_names, box_labels=labels[shard.box_labels])
    with replacing(job.output) as file:
        write_targets(file, shard, source_key(job.source, job.output))


# Which file in the output folder is which input's shard. An input keeps the name that it has.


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


# The warnings of one thread, where several run jobs at once, as on a Dask worker.
#
# `warnings.catch_warnings` changes the whole process. So the threads share one, which the first
# enters and the last leaves.

_lock = threading.Lock()
_shared = contextlib.ExitStack()
_by_thread: dict[int, list[str]] = {}


def _start() -> None:
    _shared.enter_context(warnings.catch_warnings())
    # Or a worker that outlives a command would show each warning to the first command only.
    warnings.simplefilter("always", UserWarning)
    show_others = warnings.showwarning

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if (own := _by_thread.get(threading.get_ident())) is None:
            show_others(message, *where, **more)
        elif str(message) not in own:
            own.append(str(message))

    warnings.showwarning = show


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """The texts of this thread's warnings in the block, each once."""
    texts: list[str] = []
    with _lock:
        if not _by_thread:
            _start()
        _by_thread[threading.get_ident()] = texts
    try:
        yield texts
    finally:
        with _lock:
            del _by_thread[threading.get_ident()]
            if not _by_thread:
                _shared.close()
