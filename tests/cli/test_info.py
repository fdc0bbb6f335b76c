import re

import numba
import pytest

import fastprior

from ..processes import run


@pytest.mark.parametrize(("simulator", "state"), [("1", "simulated"), ("0", "missing")])
def test_info(simulator, state):
    environment = {"NUMBA_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = run("-m", "fastprior", "info", NUMBA_ENABLE_CUDASIM=simulator, **environment)
    assert re.search(rf"numba +{numba.__version__}\n", done.stdout)
    assert re.search(r"threads +1 ", done.stdout)
    assert re.search(rf"cuda +{state}: \w+", done.stdout)


def test_version():
    done = run("-m", "fastprior", "--version")
    assert (done.returncode, done.stdout) == (0, f"fastprior {fastprior.__version__}\n")
