"""Modules are imported at their first use, which threads and forks may meet."""

import pytest

from ..processes import ROOT, run_script
from .test_threads import posix


@posix
@pytest.mark.parametrize("module", ["numba", "fastprior.suppression", "fastprior.cpu.suppression"])
def test_fork_while_another_thread_imports(tmp_path, module):
    """The thread goes on to take logging's lock and the compiler's, which forks take too."""
    script = """
        import faulthandler, os, signal, sys, threading, time, fastprior
        import logging
        faulthandler.dump_traceback_later(120, exit=True)
        importing = threading.Event()
        def pause(event, args):
            if event == "exec" and getattr(args[0], "co_filename", "").endswith(ending):
                importing.set()
                time.sleep(0.2)
                logging.getLogger("another")
        path = sys.argv[1].replace(".", "/")
        ending = f"{path}.py", f"{path}/__init__.py"
        sys.addaudithook(pause)
        def call():
            return fastprior.nms([[0, 0, 1, 1.0]], [1.0], 0.5)[0]
        threading.Thread(target=call).start()
        importing.wait()
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(call())
        print(os.wait()[1])
    """
    assert run_script(tmp_path, script, module) == "0"


def test_a_call_imports_only_under_a_lock_that_forks_wait_for(tmp_path):
    script = """
        import sys, fastprior
        from fastprior._inputs.devices import named_backend
        from fastprior._util import memory, process
        from fastprior.cpu.runtime.compile import compiler_lock
        from fastprior.jobs.cuda_samples import launch_all
        from fastprior.jobs.warmup import JOBS
        locks = process.import_lock, getattr(compiler_lock, "_lock", compiler_lock)
        class Finder:
            def find_spec(name, *_):
                if not any(lock._is_owned() for lock in locks):
                    print(name)
        sys.meta_path.insert(0, Finder)
        memory.free_memory()
        fastprior.box_area([[0, 0, 1, 1]])
        for job in JOBS:
            launch_all(job, named_backend("cpu"), "float32")
    """
    assert run_script(tmp_path, script) == ""


def test_no_package_imports_its_own_modules(tmp_path):
    """A thread that imports such a module, as pickle does, locks the two in the other order."""
    packages = {
        ".".join(file.parent.relative_to(ROOT).parts)
        for file in (ROOT / "fastprior").glob("*/**/__init__.py")
    }
    script = """
        import importlib, sys
        for package in sys.argv[1:]:
            for name in [name for name in sys.modules if name.startswith("fastprior")]:
                del sys.modules[name]
            importlib.import_module(package)
            print(*[name for name in sys.modules if name.startswith(f"{package}.")])
    """
    # The command is the main thread's first import, and fastprior itself needs `_util.process`.
    assert run_script(tmp_path, script, *packages - {"fastprior.cli", "fastprior._util"}) == ""


def test_no_kernel_needs_what_another_feature_registers():
    """It would compile only in a process that had used that feature before."""
    registering = [
        path.name
        for path in (ROOT / "fastprior/cpu").rglob("*.py")
        if path.parent.name != "runtime" and "overload" in path.read_text()
    ]
    assert registering == ["losses.py"]  # for the two tables that its own kernels call


def test_a_loss_compiles_as_the_first_call_of_a_process(tmp_path):
    script = """
        from fastprior.cpu.losses import _row_sums
        print(callable(_row_sums.code(_row_sums.signatures(["float32"])[0])))
    """
    assert run_script(tmp_path, script, NUMBA_CACHE_DIR=str(tmp_path)) == "True"
