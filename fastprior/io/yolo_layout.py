"""Where a YOLO data set keeps its labels, images and class names."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .._inputs.extras import require
from .folders import IMAGE_SUFFIXES, files_in
from .text import read_class_names, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "_darknet.labels", "[!.]*.names")
_SPLITS = ("train", "val", "valid", "validation", "test")
_TWIN_NAMES = ("labels", "Labels", "images", "Images", "JPEGImages")
_BLANK = b"\xef\xbb\xbf \t\r\n"  # with the byte-order mark
_NUMBER = re.compile(rb"[-+]?[\d.]+(e[-+]?\d+)?|nan|inf", re.IGNORECASE)


class Config(NamedTuple):
    names: tuple[str, ...] | None = None
    keypoints: bool = False


class Entry(NamedTuple):
    key: Path  # the label file without its suffix, whether or not it exists
    labels: Path | None
    image: Path | None


def layout(path: Path) -> tuple[list[Entry], Config]:
    path = Path(os.path.abspath(path))
    if path.suffix.lower() in YAML_SUFFIXES and not path.is_dir():
        settings = _yaml(path)
        return _split_entries(path, settings), _config(path, settings)
    if path.is_dir():
        entries = _entries_in(path)
    else:
        beside = _pair(_shallow(path.parent), [])
        image = next((entry.image for entry in beside if entry.key == _key(path)), None)
        entries, path = [Entry(_key(path), path, image)], path.parent
    return entries, _find_config(path, {entry.labels.parent for entry in entries if entry.labels})


def _swap(folder: Path, name: str) -> Path:
    """By convention the last `images` folder of a path has a twin called `labels`."""
    found = [i for i, part in enumerate(folder.parts) if part in _TWIN_NAMES]
    if not found:
        return folder
    return Path(*folder.parts[: found[-1]], name, *folder.parts[found[-1] + 1 :])


def _twins(folder: Path) -> list[Path]:
    twins = [_swap(folder, name) for name in _TWIN_NAMES]
    # By identity, as some file systems ignore letter case.
    return list({twin.stat().st_ino: twin for twin in twins if twin.is_dir()}.values())


def _key(file: Path) -> Path:
    return _swap(file.parent, "labels") / file.stem


def _shallow(folder: Path) -> list[Path]:
    return [file for twin in _twins(folder) for file in sorted(twin.iterdir())]


def _entries_in(folder: Path) -> list[Entry]:
    files = [file for twin in _twins(folder) for file in files_in(twin)]
    return _pair(files, files)


def _pair(image_files: Iterable[Path], label_files: Iterable[Path]) -> list[Entry]:
    images = {_key(file): file for file in image_files if file.suffix.lower() in IMAGE_SUFFIXES}
    labels: dict[Path, Path] = {}
    for file in label_files:
        key = _key(file)
        if _is_label_file(file, key in images) and labels.setdefault(key, file) != file:
            raise ValueError(f"{labels[key]} and {file} both label one image")
    if images and labels and images.keys().isdisjoint(labels):
        raise ValueError(
            f"no image, such as {min(images.values())}, belongs to a label file, such as "
            f"{min(labels.values())}; put them side by side, or under images/ and labels/"
        )
    return [Entry(key, labels.get(key), images.get(key)) for key in sorted({*images, *labels})]


def _is_label_file(file: Path, has_image: bool) -> bool:
    """As against the class lists, image lists and notes that exports leave among them."""
    name = file.stem.lower()
    if file.suffix.lower() != ".txt" or name == "classes":
        return False
    if has_image or starts_with_a_row(file):
        return True
    if name.startswith("readme") or name in (*_SPLITS, "trainval"):
        return False
    return "labels" in file.parts[-3:-1] or not file.read_bytes().strip(_BLANK)


def starts_with_a_row(file: Path) -> bool:
    """Loosely, so that a malformed label file is read, and refused, rather than passed over."""
    with file.open("rb") as text:
        first = next(filter(None, (line.partition(b"#")[0].strip(_BLANK) for line in text)), b"")
    fields = re.split(rb"[\s,;]+", first.replace(b"\0", b""))
    numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
    return len(fields) >= 3 and numbers >= len(fields) - 1


def _find_config(folder: Path, label_folders: set[Path]) -> Config:
    """Beside the labels, or from the folder up to the top of its data set and no further."""
    chain = [folder]
    while (
        chain[-1].name.lower() in _SPLITS
        or chain[-1].name.startswith("obj_")
        or set(chain[-1].parts[-2:]) & set(_TWIN_NAMES)
    ):
        chain.append(chain[-1].parent)
    beside = {parent: _names_in(parent) for parent in sorted(label_folders)}
    if len(distinct := set(beside.values()) - {None}) > 1:
        raise ValueError(f"{folder}: its folders list different classes; read them one by one")
    names = next(filter(None, map(_names_in, chain)), None)
    if distinct and all(beside.values()):
        names = distinct.pop()
    for parent in chain:
        files = [file for suffix in YAML_SUFFIXES for file in sorted(parent.glob(f"[!.]*{suffix}"))]
        # Other tools' YAML files may lie there too, and need not be readable.
        configs = {
            _config(f, _yaml(f)) for f in files if re.search(rb"(?mi)^\W*names:", f.read_bytes())
        }
        if len(configs) > 1:
            raise ValueError(f"{parent}: its YAML files list different classes; pass one of them")
        if configs:
            config = configs.pop()
            return Config(config.names or names, config.keypoints)
    return Config(names)


def _names_in(folder: Path) -> tuple[str, ...] | None:
    files = [file for pattern in _NAME_FILES for file in sorted(folder.glob(pattern))]
    return read_class_names(files[0]) if files else None


def _yaml(path: Path) -> dict[str, Any]:
    yaml = require("yaml", "formats")
    try:
        # Every value as text, or a class called "no" would be False.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise ValueError(f"{path}: its YAML is nested too deeply") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: not a YOLO data.yaml: it has no `names`, `train` or `val`")
    return {key.lower(): value for key, value in settings.items()}


def _config(path: Path, settings: dict[str, Any]) -> Config:
    names = settings.get("names") or None
    if isinstance(names, dict):
        by_id = {int(key): name for key, name in names.items() if key.isdecimal()}
        names = [by_id.get(i) for i in range(len(names))]
    if names is not None and not _all_text(names):
        raise ValueError(f"{path}: `names` must be a list of names, or map 0, 1, 2, ... to names")
    return Config(tuple(map(str.strip, names)) if names else None, "kpt_shape" in settings)


def _all_text(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _split_entries(path: Path, settings: dict[str, Any]) -> list[Entry]:
    root = settings.get("path")
    bases = [path.parent / root.replace("\\", "/")] if isinstance(root, str) else []
    bases.append(path.parent)
    entries, missing = {}, []
    for split in _SPLITS:
        value = settings.get(split) or []
        places = [value] if isinstance(value, str) else value
        if not _all_text(places):
            raise ValueError(f"{path}: `{split}` must be a path or a list of paths")
        for place in places:
            if found := _resolve(place, bases):
                listed = _listed(found, bases) if found.is_file() else _entries_in(found)
                entries.update({entry.key: entry for entry in listed})
            elif place not in ("null", "~"):
                missing.append(place)
    if not entries:
        raise ValueError(
            f"{path}: no labels were found under its `train`, `val` or `test` {missing}"
        )
    if missing:
        warnings.warn(f"{path}: these splits were not found: {missing}", stacklevel=5)
    return list(entries.values())


def _resolve(place: str, bases: list[Path], is_image: bool = False) -> Path | None:
    """Roboflow puts a needless `../` before its paths, and CVAT `data/`."""
    written = place.strip().replace("\\", "/")
    for text in (written.removeprefix("../"), written, written.removeprefix("data/")):
        for base in bases:
            path = Path(os.path.abspath(base / text))
            if path.exists() or _twins(path.parent if is_image else path):
                return path
    return None


def _labels_of(image: Path) -> Path | None:
    files = (twin / f"{image.stem}.txt" for twin in _twins(image.parent))
    return next((file for file in files if file.is_file()), None)


def _listed(listing: Path, bases: list[Path]) -> list[Entry]:
    """A split given as a text file of image paths. The images themselves may be absent."""
    entries = []
    for number, line in enumerate(read_text(listing).split("\n"), 1):
        if line.strip():
            image = _resolve(line, [listing.parent, *bases], is_image=True)
            if image is None:
                raise ValueError(
                    f"{listing}: line {number}: neither the folder of {line!r} nor its labels exist"
                )
            entries.append(Entry(_key(image), _labels_of(image), image))
    return entries
