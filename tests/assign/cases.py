"""Small cases for the assigners that share one call, and how to run them on a back end."""

from types import SimpleNamespace

import numpy as np
import pytest

import fastprior
from fixtures import scenes

from .. import samples
from . import matrix_oracles

SIZE, STRIDES, CLASSES = (24, 40), (4, 8, 16), 3
every_rule = pytest.mark.parametrize("name", scenes.STOCK)
predicting_rules = pytest.mark.parametrize("name", scenes.PREDICTING)


def small_case(name, seed=0, counts=(4, 0, 2), scale=1, **settings):
    """Even seeds have whole-pixel boxes; seeds 2 and 3 of every four have untrained predictions."""
    random, size = np.random.default_rng(seed), tuple(scale * side for side in SIZE)
    if seed % 2 or name in scenes.HUNGARIAN:  # Its oracle cannot choose among equal optima.
        boxes = [3 * scale * samples.irregular_boxes(random, count, 8) for count in counts]
    else:
        boxes = [2 * scale * samples.lattice_boxes(random, count, 10, 10) for count in counts]
    labels = [random.integers(0, CLASSES, count) for count in counts]
    layout = 7 if name in scenes.HUNGARIAN else STRIDES
    if name == "max-iou":
        maps = [(size[0] // 4, size[1] // 4), (size[0] // 8, size[1] // 8)]
        layout = fastprior.anchor_grid([8, 16], [1, 2], image_size=size, feature_sizes=maps)
    options = {"trained": seed % 4 < 2, "seed": seed, "classes": CLASSES, "layout": layout}
    return scenes.case(name, [np.float32(own) for own in boxes], labels, size, **options | settings)


def put(backend, value):
    return [put(backend, part) for part in value] if isinstance(value, list) else backend.put(value)


def inputs(backend, case):
    return {name: put(backend, value) for name, value in case.inputs.items()}


def fetch(backend, result):
    parts = vars(result).items()
    return SimpleNamespace(**{k: None if part is None else backend.get(part) for k, part in parts})


def run(backend, case, form="__call__", **settings):
    call = getattr(case.assigner(**settings), form)
    return fetch(backend, call(*put(backend, [case.boxes, case.labels]), **inputs(backend, case)))


def assert_same(actual, expected):
    for name, part in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), part, strict=True, err_msg=name)


def check(backend, case):
    """Against the oracle; and on CUDA against the CPU, bit for bit."""
    found, (matched, quality) = run(backend, case), matrix_oracles.expected(case)
    np.testing.assert_array_equal(found.matched, matched)
    np.testing.assert_allclose(found.quality, quality, atol=1e-5)
    for own, rows, labels in zip(case.labels, matched, found.labels, strict=True):
        np.testing.assert_array_equal(labels, np.append(own, [-2, -1])[rows])
    if backend.name == "cuda":
        assert_same(found, case.run())
    return found
