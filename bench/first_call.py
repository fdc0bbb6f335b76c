"""Whole processes on an empty cache, in runs of a script that compiles one trivial parallel kernel.

python -m bench.first_call [ROUNDS] [COMMAND ...]     # by default 5 and encode
"""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

TRIVIAL = """
import numba, numpy as np

@numba.njit(parallel=True)
def count(out):
    for i in numba.prange(len(out)):
        out[i] = i

count(np.empty(10))
"""


def seconds(*args):
    with tempfile.TemporaryDirectory() as cache:
        environment, start = {**os.environ, "NUMBA_CACHE_DIR": cache}, time.perf_counter()
        subprocess.run([sys.executable, *args], env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def measure(command, rounds):
    """Medians of the trivial script's time, the command's, and their ratio in each round."""
    pairs = [(seconds("-c", TRIVIAL), seconds("-m", "fastprior", *command)) for _ in range(rounds)]
    return *map(median, zip(*pairs, strict=True)), median(ours / unit for unit, ours in pairs)


if __name__ == "__main__":
    rounds, command = int([*sys.argv, 5][1]), sys.argv[2:] or ["encode"]
    unit, ours, ratio = measure(command, rounds)
    print(f"trivial {unit:.2f} s, fastprior {' '.join(command)} {ours:.2f} s: {ratio:.1f}x")
