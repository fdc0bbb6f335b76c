"""Where a YOLO data set keeps its class names, its labels and its images."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from .._util.checks import require
from .folders import (
    IMAGE_SUFFIXES,
    Files,
    as_on_disk,
    doubt_about_ids,
    files_in,
    files_named,
    own_files,
    read_bytes,
    read_class_names,
    read_text,
)

# Where a YOLO data set keeps its class names and its settings.

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "_darknet.labels", "*.names")


class Config(NamedTuple):
    names: tuple[str, ...] | None = None  # in the order of their ids
    keypoints: bool = False
    doubt: str | None = None  # why a name's place may not be its id
    ids: tuple[int, ...] | None = None  # where they are not 0, 1, 2, ...


def find_config(folders: list[Path], label_folders: set[Path]) -> Config:
    """Beside the labels, or in the first of `folders` that has one."""
    return against_notes(_nearest_config(folders, label_folders), folders)


def against_notes(config: Config, folders: list[Path]) -> Config:
    """A list copied from Label Studio's classes.txt has the names, but not in the ids' order."""
    for folder in folders:
        notes = _label_studio_notes(folder)
        ours, theirs = config.names or (), (notes and notes.names) or ()
        if ours != theirs and sorted(ours) == sorted(theirs):
            return config._replace(
                doubt=f"{folder / 'notes.json'} gives the classes other ids than the list of "
                "names does; delete the one that is wrong"
            )
    return config


def _nearest_config(folders: list[Path], label_folders: set[Path]) -> Config:
    beside = {parent: names_in(parent) for parent in sorted(label_folders)}
    if len({(config.names, config.ids) for config in beside.values() if config}) > 1:
        raise ValueError(f"{folders[0]}: its folders list different classes; read them one by one")
    listed = next(filter(None, map(names_in, folders)), Config())
    if all(beside.values()):
        listed = next(filter(None, beside.values()), listed)
    for parent in folders:
        # Other tools' YAML files may lie there too, and need not be readable.
        configs = {
            yaml_config(file, read_yaml(file))
            for file in files_named(parent, *(f"*{suffix}" for suffix in YAML_SUFFIXES))
            if re.search(rb"(?mi)^\W*names:", file.read_bytes())
        }
        if len(configs) > 1:
            raise ValueError(f"{parent}: its YAML files list different classes; pass one of them")
        if configs:
            config = configs.pop()
            return config if config.names else listed._replace(keypoints=config.keypoints)
    return listed


def names_in(folder: Path) -> Config | None:
    files = files_named(folder, *_NAME_FILES)
    listed, notes = names_file(files[0]) if files else None, _label_studio_notes(folder)
    if notes is None or listed is None:
        return listed or notes
    if notes.ids is None:
        return listed
    if sorted(notes.names or ()) != sorted(listed.names or ()):
        doubt = f"{files[0]} and notes.json list different classes; delete the one that is outdated"
        return listed._replace(doubt=doubt)
    return notes


def names_file(path: Path) -> Config:
    return Config(read_class_names(path), doubt=doubt_about_ids(path))


def _label_studio_notes(folder: Path) -> Config | None:
    """Its rows use the ids of notes.json, while its classes.txt is in the order of the form."""
    for path in files_named(folder, "notes.json"):
        content = path.read_bytes()
        if content and b"categories" not in content.replace(b"\0", b"").lower():
            continue  # It is someone else's file.
        try:
            categories = json.loads(content)["categories"]
            names = {_class_id(each["id"]): str(each["name"]).strip() for each in categories}
        except (KeyError, RecursionError, TypeError, ValueError):
            names = {}
        if not names or len(names) < len(categories):
            raise ValueError(
                f"{path}: it must be JSON whose `categories` each have a name and a whole id of "
                "their own; mend it, or delete it if classes.txt is in the order of the ids"
            )
        ids = None if list(names) == list(range(len(names))) else tuple(sorted(names))
        return Config(tuple(names[key] for key in sorted(names)), ids=ids)
    return None


def _class_id(written: Any) -> int:
    number = float(written)
    if not (number.is_integer() and number >= 0):
        raise ValueError(written)
    return int(number)


def read_yaml(path: Path) -> dict[str, Any]:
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


def yaml_config(path: Path, settings: dict[str, Any]) -> Config:
    names = settings.get("names") or None
    if isinstance(names, dict):
        by_id = {int(key): name for key, name in names.items() if key.isdecimal()}
        names = [by_id.get(i) for i in range(len(names))]
    if names is not None and not is_text_list(names):
        raise ValueError(f"{path}: `names` must be a list of names, or map 0, 1, 2, ... to names")
    return Config(tuple(map(str.strip, names)) if names else None, "kpt_shape" in settings)


def is_text_list(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


# Where a YOLO data set keeps its labels and images.

_SPLITS = ("train", "val", "valid", "validation", "test")
_TWIN_NAMES = ("labels", "images", "jpegimages")
_BLANK = b"\xef\xbb\xbf \t\r\n"  # with the byte-order mark
_NUMBER = re.compile(rb"[-+]?[\d.]+(e[-+]?\d+)?|nan|inf", re.IGNORECASE)


# The parts of a label file's path without its suffix, whether or not the file exists.
Key = tuple[str, ...]


class Entry(NamedTuple):
    key: Key
    labels: str | None
    image: str | None


def layout(path: Path) -> tuple[list[Entry], Config]:
    path = Path(os.path.abspath(path))
    if path.suffix.lower() in YAML_SUFFIXES and not path.is_dir():
        settings = read_yaml(path)
        return _split_entries(path, settings), against_notes(
            yaml_config(path, settings), [path.parent]
        )
    if path.suffix.lower() == ".data" and not path.is_dir():
        return _darknet(path)
    if path.is_dir():
        entries = _entries_in(path)
    else:
        labels = _by_key([Files(path.parent, [path.name])])
        entries = [entry for entry in _pair(_images(_shallow(path.parent)), labels) if entry.labels]
        path = path.parent
    label_folders = folders_of(entry.labels for entry in entries)
    return entries, find_config(_up_to_the_top(path), label_folders)


def _around_twin(folder: Path) -> tuple[Path, Path] | None:
    """By convention the last `images` folder of a path has a twin called `labels`.

    Returns the parts of the path before and after it.
    """
    parts = folder.parts
    found = [i for i, part in enumerate(parts) if part.lower() in _TWIN_NAMES]
    return (Path(*parts[: found[-1]]), Path(*parts[found[-1] + 1 :])) if found else None


def _twins(folder: Path) -> list[Path]:
    twins = [folder]
    if around := _around_twin(folder):
        twins = [as_on_disk(twin / around[1]) for twin in files_named(around[0], *_TWIN_NAMES)]
    # By identity, as one may be a link to another.
    return list({twin.stat().st_ino: twin for twin in twins if twin.is_dir()}.values())


def folders_of(files: Iterable[str | None]) -> set[Path]:
    return {
        Path(folder + os.sep) for folder in {file.rpartition(os.sep)[0] for file in files if file}
    }


def _keyed(groups: Iterable[Files]) -> Iterator[tuple[Key, str]]:
    for files in groups:
        around = _around_twin(files.folder)
        folder = (around[0] / "labels" / around[1] if around else files.folder).parts
        keys = [(*folder, name.rpartition(".")[0] or name) for name in files.names]
        yield from zip(keys, files.paths(), strict=True)


def _by_key(groups: Iterable[Files]) -> dict[Key, str]:
    return dict(_keyed(groups))


def _images(groups: Iterable[Files]) -> dict[Key, str]:
    return _by_key(files.ending(*IMAGE_SUFFIXES) for files in groups)


def _folded(key: Key) -> str:
    return "/".join(key).lower()


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _shallow(folder: Path) -> list[Files]:
    return list(map(own_files, _twins(folder)))


def _entries_in(folder: Path) -> list[Entry]:
    groups = [files for twin in _twins(folder) for files in files_in(twin)]
    entries = _entries_among(groups, _images(groups))
    images = [entry.image for entry in entries if entry.image]
    labels = [entry.labels for entry in entries if entry.labels]
    if images and labels and len(images) + len(labels) == len(entries):
        raise ValueError(
            f"no image, such as {images[0]}, belongs to a label file, such as {labels[0]}; "
            "put them side by side, or under images/ and labels/"
        )
    return entries


def _entries_of(named: list[Files]) -> list[Entry]:
    """Of images that a data set names one by one. They themselves may be absent."""
    folders = dict.fromkeys(files.folder for files in named)
    beside = list({files.folder: files for each in folders for files in _shallow(each)}.values())
    images, keys = _images(beside), []
    folded, on_disk = dict(zip(map(_folded, images), images, strict=True)), set(images)
    present = {path for files in beside for path in files.paths()}
    for written, path in _keyed(named):
        key = written if written in on_disk else folded.get(_folded(written), written)
        keys.append(key)
        # Of several images with one stem, the one that is named counts.
        if (path in present or key not in on_disk) and path.lower().endswith(IMAGE_SUFFIXES):
            images[key] = path
    by_key = {entry.key: entry for entry in _entries_among(beside, images)}
    return [by_key.get(key) or Entry(key, None, None) for key in keys]


def _entries_among(groups: list[Files], images: dict[Key, str]) -> list[Entry]:
    labels: dict[Key, str] = {}
    for key, file in _keyed(files.ending(".txt") for files in groups):
        if _is_label_file(file, key, key in images) and labels.setdefault(key, file) != file:
            raise ValueError(f"{labels[key]} and {file} both label one image")
    return _pair(images, labels)


def _pair(images: dict[Key, str], labels: dict[Key, str]) -> list[Entry]:
    """By name, and what is left over in any letter case, as where the set was made on Windows."""
    spare = {_folded(key): key for key in images if key not in labels}
    if spare:
        labels = {
            key if key in images else spare.pop(_folded(key), key): file
            for key, file in labels.items()
        }
    return [Entry(key, labels.get(key), images.get(key)) for key in sorted(images | labels)]


def _is_label_file(file: str, key: Key, has_image: bool) -> bool:
    """As against the class lists, image lists and notes that exports leave among them."""
    name = key[-1].lower()
    if name == "classes":
        return False
    if has_image:
        return True
    if name.startswith("readme") or name in (*_SPLITS, "trainval"):
        return starts_with_a_row(file)
    is_under_labels = "labels" in file.lower().split(os.sep)[-3:-1]
    return is_under_labels or starts_with_a_row(file) or not read_bytes(file).strip(_BLANK)


def starts_with_a_row(file: str) -> bool:
    """Loosely, so that a malformed label file is read, and refused, rather than passed over."""
    with open(file, "rb") as text:
        first = next(filter(None, (line.partition(b"#")[0].strip(_BLANK) for line in text)), b"")
    fields = re.split(rb"[\s,;]+", first.replace(b"\0", b""))
    numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
    return len(fields) >= 3 and numbers >= len(fields) - 1


def _up_to_the_top(folder: Path) -> list[Path]:
    """The folder and those above it, up to the top of its data set and no further."""
    chain = [folder]
    while (
        chain[-1].name.lower() in _SPLITS
        or chain[-1].name.startswith("obj_")
        or {part.lower() for part in chain[-1].parts[-2:]} & set(_TWIN_NAMES)
    ):
        chain.append(chain[-1].parent)
    return chain


def _darknet(path: Path) -> tuple[list[Entry], Config]:
    """Its paths start where darknet runs, which is usually the folder above."""
    pairs = (line.partition("#")[0].partition("=") for line in read_text(path).split("\n"))
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    entries, bases = _split_entries(path, settings), [path.parent, path.parent.parent]
    if not settings.get("names"):
        return entries, names_in(path.parent) or Config()
    if names := _resolve(settings["names"], bases):
        return entries, names_file(names)
    raise ValueError(f"{path}: its `names` file, {settings['names']!r}, was not found")


def _split_entries(path: Path, settings: dict[str, Any]) -> list[Entry]:
    places = []
    for split in _SPLITS:
        value = settings.get(split) or []
        own = [value] if isinstance(value, str) else value
        if not is_text_list(own):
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
        warnings.warn(f"{path}: these splits were not found: {missing}", stacklevel=6)
    return entries


def _trainers_roots(path: Path, root: str) -> list[Path]:
    """A trainer counts `path` from its own folder, which holds the file, or from `datasets`."""
    above = path.parents[: 2 if root == "." else 4]
    roots = [folder / between / root for folder in above for between in (".", "datasets")]
    found = {os.path.realpath(root): Path(os.path.abspath(root)) for root in roots}
    return [root for root in found.values() if root.is_dir()]


def _entries_at(places: list[str], bases: list[Path]) -> tuple[list[Entry], list[str]]:
    """And the places that were not found. Each is a folder, an image or a list of images."""
    entries, images, missing = [], [], []
    for place in places:
        is_image = _is_image(Path(place.strip()))
        if not (found := _resolve(place, bases, is_image)):
            missing.append(place)
        elif is_image and not found.is_dir():
            images.append(Files(found.parent, [found.name]))
        else:
            entries += _entries_of(_listed(found, bases)) if found.is_file() else _entries_in(found)
    return list({entry.key: entry for entry in entries + _entries_of(images)}.values()), missing


def _spellings(place: str) -> Iterator[str]:
    """Roboflow puts a needless `../` before its paths, and CVAT `data/`.

    An absolute path may be from before the data set moved, so its ever shorter ends follow.
    """
    written = place.strip().replace("\\", "/")
    yield from dict.fromkeys([written.removeprefix("../"), written, written.removeprefix("data/")])
    if PureWindowsPath(written).root:
        parts = PureWindowsPath(written).parts
        for start in range(1, len(parts)):
            yield "/".join(parts[start:])
            if parts[start].lower() in _SPLITS:  # Without it, the rest could name every split.
                return


def _resolve(place: str, bases: list[Path], is_image: bool = False) -> Path | None:
    """An image, or a folder of them, may be absent where its labels are not."""
    if is_image:
        folder, _, name = place.strip().replace("\\", "/").rpartition("/")
        if found := _resolve(f"{folder}/" if folder else ".", bases):
            return found / name
        return next((base / name for base in bases if (base / name).exists()), None)
    for text in _spellings(place):
        for base in bases:
            path = as_on_disk(Path(os.path.abspath(base / text)))
            if path.exists() or _twins(path):
                return path
    return None


def _listed(listing: Path, bases: list[Path]) -> list[Files]:
    """A split given as a text file of image paths, in its order."""
    images, folders = list[Files](), dict[str, Path]()
    for number, line in enumerate(read_text(listing).split("\n"), 1):
        folder, _, name = line.strip().replace("\\", "/").rpartition("/")
        if not name:
            continue
        if folder not in folders:
            image = _resolve(line, [listing.parent, *bases, listing.parent.parent], is_image=True)
            if image is None:
                raise ValueError(
                    f"{listing}: line {number}: neither the folder of {line!r} nor its labels exist"
                )
            twins = [other for other, found in folders.items() if found == image.parent]
            if twins and all(
                PureWindowsPath(text).root and not os.path.isdir(text)
                for text in (folder, twins[0])
            ):
                raise ValueError(
                    f"{listing}: line {number}: neither {folder!r} nor {twins[0]!r} exists, and "
                    f"only one of them can be {image.parent}; mend the paths"
                )
            folders[folder] = image.parent
        if not images or images[-1].folder is not folders[folder]:
            images.append(Files(folders[folder], []))
        images[-1].names.append(name)
    return images
