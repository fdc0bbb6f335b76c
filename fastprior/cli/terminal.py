"""Output in which users' text stays text: no markup is read, and control characters are shown."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from .._util.kinds import Progress
from ..io.folders import visible


def _visible(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def note(text: str) -> None:
    """One line on standard error, which leaves standard output to the result."""
    print(_visible(text), file=sys.stderr)


@contextlib.contextmanager
def noted_warnings() -> Iterator[list[Warning | str]]:
    """Prints the block's warnings at its end, and then holds them, for a report."""
    notes: list[Warning | str] = []
    with warnings.catch_warnings(record=True) as caught:
        yield notes
    notes += [warning.message for warning in caught]
    for text in notes:
        note(f"warning: {text}")


def print_line(text: str) -> None:
    print(_visible(text))


def report(error: Exception) -> None:
    if isinstance(error, OSError) and error.filename:
        note(f"error: {error.filename}: {error.strerror}")
    elif isinstance(error, MemoryError) and "memory" not in str(error):
        note(f"error: there is too little memory{f': {error}' * bool(str(error))}")
    else:
        note(f"error: {str(error) or type(error).__name__}")


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str], Progress]]:
    """Yields a function that names the next stage, and returns what that stage reports to."""
    if not (sys.stderr.isatty() or os.environ.get("FORCE_COLOR")):
        yield lambda title: lambda done, total: None
        return
    import rich.console
    import rich.progress

    with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:

        def stage(title: str) -> Progress:
            for earlier in bar.task_ids:
                bar.remove_task(earlier)
            task = bar.add_task(title, total=None)
            return lambda done, total: bar.update(task, completed=done, total=total)

        yield stage


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [list(map(_visible, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(_visible(f"{name:<{width}}  {value}"))
