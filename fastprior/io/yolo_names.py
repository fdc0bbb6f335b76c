"""Where a YOLO data set keeps its class names and its settings."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from .._util.extras import require
from .folders import files_named
from .text import doubt_about_ids, read_class_names, read_text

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
