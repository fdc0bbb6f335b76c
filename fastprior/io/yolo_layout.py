"""Where a YOLO data set keeps its labels, images and class names."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .._inputs.extras import require
from .folders import IMAGE_SUFFIXES, files_in
from .text import doubt_about_ids, read_class_names, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "_darknet.labels", "[!.]*.names")
_SPLITS = ("train", "val", "valid", "validation", "test")
_TWIN_NAMES = ("labels", "Labels", "images", "Images", "JPEGImages")
_BLANK = b"\xef\xbb\xbf \t\r\n"  # with the byte-order mark
_NUMBER = re.compile(rb"[-+]?[\d.]+(e[-+]?\d+)?|nan|inf", re.IGNORECASE)


class Config(NamedTuple):
    names: tuple[str, ...] | None = None
    keypoints: bool = False
    doubt: str | None = None  # why a name's place may not be its id


class Entry(NamedTuple):
    key: Path  # the label file without its suffix, whether or not it exists
    labels: Path | None
    image: Path | None


def layout(path: Path) -> tuple[list[Entry], Config]:
    path = Path(os.path.abspath(path))
    if path.suffix.lower() in YAML_SUFFIXES and not path.is_dir():
        settings = _yaml(path)
        return _split_entries(path, settings), _config(path, settings)
    if path.suffix.lower() == ".data" and not path.is_dir():
        return _darknet(path)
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
    if len({config.names for config in beside.values() if config}) > 1:
        raise ValueError(f"{folder}: its folders list different classes; read them one by one")
    listed = next(filter(None, map(_names_in, chain)), Config())
    if all(beside.values()):
        listed = next(filter(None, beside.values()), listed)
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
            return config if config.names else listed._replace(keypoints=config.keypoints)
    return listed


def _names_in(folder: Path) -> Config | None:
    files = [file for pattern in _NAME_FILES for file in sorted(folder.glob(pattern))]
    return _names_file(files[0]) if files else None


def _names_file(path: Path) -> Config:
    return Config(read_class_names(path), doubt=doubt_about_ids(path))


def _darknet(path: Path) -> tuple[list[Entry], Config]:
    """Its paths start where darknet runs, which is usually the folder above."""
    pairs = (line.partition("#")[0].partition("=") for line in read_text(path).split("\n"))
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    entries, bases = _split_entries(path, settings), [path.parent, path.parent.parent]
    if not settings.get("names"):
        return entries, _names_in(path.parent) or Config()
    if names := _resolve(settings["names"], bases):
        return entries, _names_file(names)
    raise ValueError(f"{path}: its `names` file, {settings['names']!r}, was not found")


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
    places = []
    for split in _SPLITS:
        value = settings.get(split) or []
        own = [value] if isinstance(value, str) else value
        if not _all_text(own):
            raise ValueError(f"{path}: `{split}` must be a path or a list of paths")
        places += [place for place in own if place not in ("null", "~")]
    written = settings.get("path")
    root = written.replace("\\", "/") if isinstance(written, str) else "."
    entries, missing = _entries_at(places, [path.parent / root, path.parent])
    if not any(entry.labels for entry in entries):
        found = {base: _entries_at(places, [base]) for base in _trainers_roots(path, root)}
        roots = [base for base, (there, _) in found.items() if any(e.labels for e in there)]
        if len(roots) > 1:
            raise ValueError(
                f"{path}: its splits could be under {roots[0]} or {roots[1]}; make `path` absolute"
            )
        entries, missing = found[roots[0]] if roots else (entries, missing)
    if not entries:
        raise ValueError(
            f"{path}: no labels were found under its `train`, `val` or `test` {missing}"
        )
    if missing:
        warnings.warn(f"{path}: these splits were not found: {missing}", stacklevel=5)
    return entries


def _trainers_roots(path: Path, root: str) -> list[Path]:
    """A trainer counts `path` from its own folder, which holds the file, or from `datasets`."""
    above = path.parents[: 2 if root == "." else 4]
    roots = [folder / between / root for folder in above for between in (".", "datasets")]
    found = {os.path.realpath(root): Path(os.path.abspath(root)) for root in roots}
    return [root for root in found.values() if root.is_dir()]


def _entries_at(places: list[str], bases: list[Path]) -> tuple[list[Entry], list[str]]:
    """And the places that were not found. Each is a folder, an image or a list of images."""
    entries, missing = [], []
    for place in places:
        is_image = Path(place.strip()).suffix.lower() in IMAGE_SUFFIXES
        if not (found := _resolve(place, bases, is_image)):
            missing.append(place)
        elif is_image and not found.is_dir():
            entries.append(Entry(_key(found), _labels_of(found), found))
        else:
            entries += _listed(found, bases) if found.is_file() else _entries_in(found)
    return list({entry.key: entry for entry in entries}.values()), missing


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
            image = _resolve(line, [listing.parent, *bases, listing.parent.parent], is_image=True)
            if image is None:
                raise ValueError(
                    f"{listing}: line {number}: neither the folder of {line!r} nor its labels exist"
                )
            entries.append(Entry(_key(image), _labels_of(image), image))
    return entries
