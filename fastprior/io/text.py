"""Plain text files."""

from pathlib import Path


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name on each line that is not blank."""
    names = tuple(filter(None, map(str.strip, read_text(path).split("\n"))))
    if not names:
        raise ValueError(f"{path}: it lists no class")
    return names


def visible(text: str) -> str:
    """Control characters, which a terminal obeys or which reverse what follows, as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
