import importlib.util
import os
from pathlib import Path

import pytest

from ..processes import ROOT, run


@pytest.mark.skipif(
    not (os.environ.get("CI") or importlib.util.find_spec("mypy")), reason="needs mypy"
)
def test_what_a_type_checker_sees():
    done = run("-m", "mypy", Path(__file__).with_name("typed_program.py"), cwd=ROOT)
    assert done.returncode == 0, done.stdout
