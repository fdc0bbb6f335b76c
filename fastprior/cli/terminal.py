"""Output in which users' text stays text: no markup is read, and control characters are shown."""

import sys
from collections.abc import Mapping, Sequence


def _visible(text: str) -> str:
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def note(text: str) -> None:
    """One line on standard error, which leaves standard output to the result."""
    print(_visible(text), file=sys.stderr)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [list(map(_visible, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(_visible(f"{name:<{width}}  {value}"))
