"""Python in a new process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(*args, cwd=None, timeout=600, **environment):
    """The simulator is off unless it is asked for."""
    env = {**os.environ, "NUMBA_ENABLE_CUDASIM": "0", **environment}
    paths = environment.get("PYTHONPATH", str(ROOT)), os.environ.get("PYTHONPATH")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout
    )


def run_script(folder, source, *args, **environment):
    """A script that must succeed. Returns what it printed."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    done = run(script, *args, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
