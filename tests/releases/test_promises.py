"""Programs written against a release keep working, and what it stored still opens."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from . import record

RELEASES = sorted(Path(__file__).parent.glob("*.json"))
assert RELEASES
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
# Defaults that were a value and are now None, which means that value unless something says better.
NOW_NONE = {("coverage", "resize"), ("coverage", "--resize"), ("encode", "--resize")}


@pytest.fixture(scope="module")
def objects():
    return record.objects()


def compared(release, objects, part):
    now = record.interface(objects)[part]
    for name, then in json.loads(release.read_text())[part].items():
        assert name in now
        yield name, then, now[name]


def positional(parameters):
    return [name for name, kind, _ in parameters if kind != "KEYWORD_ONLY"]


def test_every_call_still_binds(release, objects):
    for name, then, now in compared(release, objects, "signatures"):
        if then is None:
            assert now is None, name
            continue
        assert positional(now)[: len(positional(then))] == positional(then), name
        then = [[*p[:2], "None"] if (name, p[0]) in NOW_NONE else p for p in then]
        assert [p for p in then if p not in now] == [], name
        assert [p for p in now if p not in then and p[2] is None] == [], name


def test_results_keep_their_fields(release, objects):
    for name, then, now in compared(release, objects, "fields"):
        # Users collate these three with `vars`.
        is_closed = name in ("Targets", "SparseTargets", "Detections")
        assert (now if is_closed else now[: len(then)]) == then, name


def test_commands_keep_their_flags(release, objects):
    for name, then, now in compared(release, objects, "flags"):
        then = {flag: "None" if (name, flag) in NOW_NONE else then[flag] for flag in then}
        assert {flag: now.get(flag) for flag in then} == then, name


def assert_same(stored, fresh, fields):
    assert type(stored) is type(fresh)
    if dataclasses.is_dataclass(stored):
        for field in fields[type(stored).__name__]:
            assert_same(getattr(stored, field), getattr(fresh, field), fields)
    elif isinstance(stored, np.ndarray):
        np.testing.assert_array_equal(stored, fresh, strict=True)
    else:
        assert repr(stored) == repr(fresh)


def assign(assigner, reads_scores=True):
    predicted = record.fastprior.point_grid(32, (8, 16)).boxes
    scores = np.linspace(0, 1, 5 * len(predicted)).reshape(-1, 5)
    outputs = {"scores": scores, "predicted": predicted} if reads_scores else {}
    return assigner(32 * record.BOXES, [3, 4], **outputs)


USES = {
    "Assigner": lambda assigner: assigner(record.BOXES),
    "PriorBox": lambda layer: layer.generate(3),
    "Annotations": lambda data: data[0],
    "Coverage": lambda coverage: coverage.summary(),
    "TargetFile": lambda file: file.dense(0),
    "Postprocessor": lambda post: post(record.OUTPUTS, (30, 50)),
    "Family": lambda family: record.fastprior.Postprocessor(family)(record.OUTPUTS),
    "Letterbox": lambda box: box.undo(record.BOXES),
    **{f"{name}Assigner": assign for name in ("Hungarian", "SimOTA", "SoftLabel", "TaskAligned")},
    **{f"{name}Assigner": lambda made: assign(made, False) for name in ("ATSS", "FCOS", "MaxIoU")},
}


def test_pickles_open_whole_and_work(release, objects):
    stored = pickle.loads(release.with_suffix(".pickle").read_bytes())
    fields = json.loads(release.read_text())["fields"]
    for name, value in stored.items():
        assert_same(value, objects[name], fields)
    for name in stored.keys() & USES.keys():
        assert_same(USES[name](stored[name]), USES[name](objects[name]), fields)
