"""The rules that `encode` and `coverage` have beside those of Assigner."""

import json

import numpy as np
import pytest

import fastprior

from ..io.samples import coco, save
from .test_fit import command

CLASSES = {
    "atss": fastprior.ATSSAssigner,
    "fcos": fastprior.FCOSAssigner,
    "max-iou": fastprior.MaxIoUAssigner,
}


@pytest.mark.parametrize("rule", CLASSES)
def test_both_commands_give_the_assigners_targets(tmp_path, backend, rule):
    priors = "retinaface" if rule == "max-iou" else rule
    args = save(tmp_path, coco()), "--priors", priors, "--image-size", 96, "--device", backend.name
    args += "--resize", "letterbox", "--json", "--rule", rule
    command("encode", *args, "-o", tmp_path / "t.npz")
    file = fastprior.load_targets(tmp_path / "t.npz")
    settings = dict(file.settings)
    assert settings.pop("rule") == rule
    fresh = CLASSES[rule](file.priors, **settings)(file.boxes, file.box_labels, file.box_counts)
    dense = file.dense(slice(None))
    np.testing.assert_array_equal(dense.matched, fresh.matched)
    np.testing.assert_array_equal(dense.labels, fresh.labels)
    np.testing.assert_allclose(dense.deltas, fresh.targets, atol=1e-5)
    np.testing.assert_allclose(file.quality, fresh.quality[fresh.matched != -1], atol=1e-5)
    report = json.loads(command("coverage", *args, "--html", tmp_path / "page"))
    assert report["positives"] == (fresh.matched >= 0).sum() > 0
    has_threshold = rule == "max-iou"
    assert ("IoU" in report["finding"], report["rescued"] > 0) == (has_threshold, has_threshold)
    assert ("no threshold" in (tmp_path / "page").read_text()) != has_threshold


def test_a_shard_of_another_rule_is_not_reused(tmp_path):
    args = (
        "encode",
        save(tmp_path, coco()),
        "-o",
        f"{tmp_path}/shards/",
        "--priors",
        "atss",
        "--json",
    )
    reused = [
        json.loads(command(*args, "--rule", rule))["reused"] for rule in ("atss", "fcos", "fcos")
    ]
    assert reused == [0, 0, 1]


@pytest.mark.parametrize("name", ["encode", "coverage"])
def test_priors_that_are_no_points_are_refused(name):
    with pytest.raises(ValueError, match="rule fcos needs points, such as the preset fcos"):
        command(name, "--rule", "fcos")
