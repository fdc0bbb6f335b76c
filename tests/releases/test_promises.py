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
        assert [p for p in then if p not in now] == [], name
        assert [p for p in now if p not in then and p[2] is None] == [], name


def test_results_keep_their_fields(release, objects):
    for name, then, now in compared(release, objects, "fields"):
        # Users collate these three with `vars`.
        is_closed = name in ("Targets", "SparseTargets", "Detections")
        assert (now if is_closed else now[: len(then)]) == then, name


def test_commands_keep_their_flags(release, objects):
    for name, then, now in compared(release, objects, "flags"):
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


def test_pickles_open_whole_and_work(release, objects):
    stored = pickle.loads(release.with_suffix(".pickle").read_bytes())
    fields = json.loads(release.read_text())["fields"]
    for name, value in stored.items():
        assert_same(value, objects[name], fields)
    for use in (
        lambda made: made["Assigner"](record.BOXES),
        lambda made: made["PriorBox"].generate(3),
        lambda made: made["Annotations"][0],
        lambda made: made["Coverage"].summary(),
        lambda made: made["TargetFile"].dense(0),
    ):
        assert_same(use(stored), use(objects), fields)
