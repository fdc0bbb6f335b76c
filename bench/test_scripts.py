"""The scripts, at a tiny size, so that they do not rot."""

import sys

import pytest

from fastprior.io.synthetic import synthetic_annotations

from . import fitting, footprint, scaling


@pytest.fixture(autouse=True)
def only_when_not_timing(size):
    size(False, True) or pytest.skip("run as scripts")


def test_scaling(tmp_path):
    scaling.draw(scaling.measure(side=128, repeats=1), tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_footprint():
    assert [megabytes > 50 for _, _, megabytes in footprint.measure([(10, 3)])] == [True] * 3


def test_fitting():
    means = fitting.compare(synthetic_annotations(200))
    assert means["fit"][0] > max(means["stock"][0], means["k-means"][0])
