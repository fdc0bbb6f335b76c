"""What was true of the process when fastprior was imported. The rest of it is imported later."""

import os
import sys
import time


def numba_has_started() -> bool:
    """Whether Numba's own pool of threads runs."""
    try:
        return bool(sys.modules["numba"].threading_layer())
    except (KeyError, AttributeError, ValueError):
        return False


IMPORTED_AT, IMPORTED_BY = time.time(), os.getpid()
# Then this may be a forked child of the process that started it, and nothing would tell.
NUMBA_STARTED_BEFORE = numba_has_started()
