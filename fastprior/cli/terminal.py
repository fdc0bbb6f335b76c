"""Output in which users' text stays text: no markup is read, and control characters are shown."""

import sys
from collections.abc import Mapping


def _visible(text: str) -> str:
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def note(text: str) -> None:
    """One line on standard error, which leaves standard output to the result."""
    print(_visible(text), file=sys.stderr)


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(_visible(f"{name:<{width}}  {value}"))
