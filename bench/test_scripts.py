"""The two scripts, at a tiny size, so that they do not rot."""

import sys

import pytest

from . import footprint, scaling


@pytest.fixture(autouse=True)
def only_when_not_timing(size):
    size(False, True) or pytest.skip("run as scripts")


def test_scaling(tmp_path):
    scaling.draw(scaling.measure(side=128, repeats=1), tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_footprint():
    assert [megabytes > 50 for _, _, megabytes in footprint.measure([(10, 3)])] == [True] * 3
