"""Where a YOLO data set keeps its labels, images and class names."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .._extras import require
from .folders import IMAGE_SUFFIXES, files_in
from .text import read_class_names, read_text

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "_darknet.labels", "data.yaml", "data.yml", "dataset.yaml")
_SPLITS = ("train", "val", "valid", "validation", "test")
# Exports leave these among the labels.
_NOT_LABELS = ("classes", "readme", "license", "trainval", *_SPLITS)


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
        return _entries_in(path), _find_config(path)
    beside = _pair(_shallow(path.parent), [])
    image = next((entry.image for entry in beside if entry.key == _key(path)), None)
    return [Entry(_key(path), path, image)], _find_config(path.parent)


def _swap(path: Path, old: str, new: str) -> Path:
    """By convention the last `images` folder of a path has a twin called `labels`."""
    found = [i for i, part in enumerate(path.parts) if part == old]
    return Path(*path.parts[: found[-1]], new, *path.parts[found[-1] + 1 :]) if found else path


def _twins(folder: Path) -> list[Path]:
    both = folder, _swap(folder, "images", "labels"), _swap(folder, "labels", "images")
    return [twin for twin in dict.fromkeys(both) if twin.is_dir()]


def _key(file: Path) -> Path:
    return _swap(file.parent, "images", "labels") / file.stem


def _shallow(folder: Path) -> list[Path]:
    return [file for twin in _twins(folder) for file in sorted(twin.iterdir())]


def _entries_in(folder: Path) -> list[Entry]:
    files = [file for twin in _twins(folder) for file in files_in(twin)]
    return _pair(files, files)


def _pair(image_files: Iterable[Path], label_files: Iterable[Path]) -> list[Entry]:
    images = {_key(file): file for file in image_files if file.suffix.lower() in IMAGE_SUFFIXES}
    labels: dict[Path, Path] = {}
    for file in label_files:
        if (
            is_label_file(file, _key(file) in images)
            and labels.setdefault(_key(file), file) != file
        ):
            raise ValueError(f"{labels[_key(file)]} and {file} both label one image")
    return [Entry(key, labels.get(key), images.get(key)) for key in sorted({*images, *labels})]


def is_label_file(file: Path, has_image: bool) -> bool:
    if file.suffix.lower() != ".txt":
        return False
    if has_image or file.name.lower().partition(".")[0] not in _NOT_LABELS:
        return True
    fields = file.read_bytes().lstrip(b"\xef\xbb\xbf \t\r\n").partition(b"\n")[0].split()
    return len(fields) >= 5 and fields[0].isdigit()


def _find_config(folder: Path) -> Config:
    """In the folder, beside it, or at the top of `labels/train` and `train/labels`."""
    levels = 3 if "labels" in folder.parts[-2:] or "images" in folder.parts[-2:] else 1
    # Darknet's obj_train_data, and Roboflow's splits.
    levels += folder.name.startswith("obj_") or folder.name.lower() in _SPLITS
    for parent in (folder, *folder.parents)[:levels]:
        for file in (*(parent / name for name in _NAME_FILES), *sorted(parent.glob("[!.]*.names"))):
            if file.is_file():
                is_yaml = file.suffix in YAML_SUFFIXES
                return _config(file, _yaml(file)) if is_yaml else Config(read_class_names(file))
    return Config()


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


def _resolve(place: str, bases: list[Path], labelled_file: bool = False) -> Path | None:
    """Roboflow puts a needless `../` before its paths, and CVAT `data/`."""
    written = place.strip().replace("\\", "/")
    for text in (written.removeprefix("../"), written, written.removeprefix("data/")):
        for base in bases:
            path = Path(os.path.abspath(base / text))
            if path.exists() or _twins(path) or (labelled_file and _labels_of(path)):
                return path
    return None


def _labels_of(image: Path) -> Path | None:
    both = _key(image).parent / f"{image.stem}.txt", image.with_suffix(".txt")
    return next((file for file in both if file.is_file()), None)


def _listed(listing: Path, bases: list[Path]) -> list[Entry]:
    """A split given as a text file of image paths."""
    entries = []
    for number, line in enumerate(read_text(listing).split("\n"), 1):
        if line.strip():
            image = _resolve(line, [listing.parent, *bases], labelled_file=True)
            if image is None:
                raise ValueError(f"{listing}: line {number}: neither {line!r} nor its labels exist")
            entries.append(Entry(_key(image), _labels_of(image), image))
    return entries
