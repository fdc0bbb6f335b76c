"""Plain text files."""

import os
from pathlib import Path

_BINARY = getattr(os, "O_BINARY", 0)


def read_bytes(path: str | Path, most: int | None = None) -> bytes:
    """For many small files, where `open` would take as long again."""
    file = os.open(path, os.O_RDONLY | _BINARY)
    try:
        if most:
            return os.read(file, most)
        return b"".join(iter(lambda: os.read(file, 1 << 16), b""))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        os.close(file)


def read_text(path: str | Path) -> str:
    """Every line ends in a line feed alone."""
    try:
        text = read_bytes(path).decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name on each line that is not blank."""
    names = tuple(filter(None, map(str.strip, read_text(path).split("\n"))))
    if not names:
        raise ValueError(f"{path}: it lists no class")
    return names


def doubt_about_ids(path: Path) -> str | None:
    """Some tools count a blank line among class names as a class, and others do not."""
    lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if all(lines) or (all(lines[::2]) and not any(lines[1::2])):  # or evenly double-spaced
        return None
    return (
        f"{path}: line {lines.index('') + 1} is blank, and may or may not take up a class id; "
        "delete it, or give it a name"
    )


def visible(text: str) -> str:
    """Control characters, which a terminal obeys or which reverse what follows, as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
