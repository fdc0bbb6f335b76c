import shutil

import pytest

from ..processes import ROOT


@pytest.fixture
def package(tmp_path):
    """A copy without a cache, which scripts beside it import."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fastprior", tmp_path / "fastprior", ignore=ignored)
