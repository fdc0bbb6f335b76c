"""The disk cache in awkward places, and Numba without its private names or its compiler."""

import compileall
import functools
import os
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

from fastprior._core.boxes import put_four
from fastprior._util import kernel_cache
from fastprior.cpu.runtime.launch import Kernel
from fastprior.cpu.runtime.signatures import quick_types

from ..processes import run, run_script
from .test_threads import JOB

AREA = """
        import fastprior
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            print(fastprior.box_area([[1, 1, 0, 0], [0, 0, 2, 3]]).tolist(), bool(compiled.buffer))
"""


def test_only_an_edit_to_what_a_kernel_imports_compiles_it_again(tmp_path, package):
    assert run_script(tmp_path, AREA) == "[0.0, 6.0] True"
    with next(package.glob("cpu/**/hungarian.py")).open("a") as other:
        other.write("# an edit\n")
    assert run_script(tmp_path, AREA) == "[0.0, 6.0] False"
    helper = package / "_core/boxes.py"
    helper.write_text(helper.read_text().replace("return ZERO if box[2]", "return HALF if box[2]"))
    assert run_script(tmp_path, AREA) == "[0.5, 6.0] True"


def test_an_edit_after_the_import_does_not_file_old_code_under_the_new_source(tmp_path, package):
    edit = f"""
        import fastprior, os, pathlib
        fastprior.box_area
        helper = pathlib.Path({str(package / "_core/boxes.py")!r})
        helper.write_text(helper.read_text().replace("ZERO if box[2]", "HALF if box[2]"))
        os.utime(helper, (1, 1))  # An installer may give it the time that it had in its archive.
    """
    assert run_script(tmp_path, edit + AREA) == "[0.0, 6.0] True"
    assert run_script(tmp_path, AREA) == "[0.5, 6.0] True"


def test_a_link_or_a_new_mode_after_the_import_is_no_edit(tmp_path, package):
    change = f"""
        import fastprior, os, time
        time.sleep(0.05)  # A file's time may lag by a tick.
        os.link({str(package / "_core/boxes.py")!r}, {str(tmp_path / "link")!r})
        os.chmod({str(package / "_core/types.py")!r}, 0o600)
    """
    assert run_script(tmp_path, AREA) == "[0.0, 6.0] True"
    assert run_script(tmp_path, change + AREA) == "[0.0, 6.0] False"


def test_a_program_frozen_without_its_source(tmp_path, package):
    assert compileall.compile_dir(package, legacy=True, quiet=1)
    for source in package.rglob("*.py"):
        source.unlink()
    script = JOB + "        print(job(), fastprior.__file__[-4:])"
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2") == "True .pyc"


@pytest.mark.parametrize("public", ["0", "1"])
def test_no_writable_cache_folder_is_said_once(tmp_path, package, public):
    """Files stand where the folders would go, which stops root too."""
    for folder in [package, *package.glob("cpu/**/")]:
        (blocked := folder / "__pycache__").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    (tmp_path / "script.py").write_text(textwrap.dedent(JOB + "        print(job())"))
    done = run(tmp_path / "script.py", FASTPRIOR_PUBLIC_NUMBA=public, **homes)
    assert (done.stdout, done.stderr.count("set NUMBA_CACHE_DIR to a writable")) == ("True\n", 1)


@pytest.mark.parametrize("setting", ["", "cache"])
def test_a_filled_cache_is_read_where_nothing_can_be_written(tmp_path, package, setting):
    environment = {"NUMBA_CACHE_DIR": setting and str(tmp_path / setting)}
    run_script(tmp_path, JOB + "        job()", **environment)
    # Permissions do not stop root, so refuse each write as a read-only mount would.
    script = """
        import os, sys
        from numba.core import event
        def read_only(name, args):
            if name == "os.mkdir" or (name == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
                if "/dev/" not in str(args[0]):
                    raise OSError(30, "Read-only file system")
        sys.addaudithook(read_only)
        with event.install_recorder("numba:compile") as compiled:
            print(job(), len(compiled.buffer), fastprior.box_area(boxes.astype("f4")).dtype)
    """
    assert run_script(tmp_path, JOB + script, **environment) == "True 0 float32"


def test_processes_race_for_a_cold_cache(tmp_path):
    def job(_):
        return run("-c", textwrap.dedent(AREA), NUMBA_CACHE_DIR=str(tmp_path)).stdout

    with ThreadPoolExecutor(3) as pool:
        assert all(printed.startswith("[0.0, 6.0]") for printed in pool.map(job, range(3)))
    assert job(0) == "[0.0, 6.0] False\n"


@pytest.mark.parametrize("public", ["0", "1"])
def test_two_processors_share_no_file_of_one_cache(tmp_path, public):
    """Numba's index would name the other's code, if the disk filled as it replaced its own."""
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "FASTPRIOR_PUBLIC_NUMBA": public}

    def files():
        return {file: file.read_bytes() for file in tmp_path.glob("cache/**/*.*") if file.is_file()}

    assert run_script(tmp_path, AREA, **settings) == "[0.0, 6.0] True"
    first, other = files(), {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert run_script(tmp_path, AREA, **settings, **other) == "[0.0, 6.0] True"
    assert first.items() < files().items()
    assert run_script(tmp_path, AREA, **settings) == "[0.0, 6.0] False"


def zero_the_code(data):
    """Within the machine code, where pickle notices nothing."""
    start = max(data.find(b"\x7fELF"), 0) + 64
    return data[:start] + bytes(len(data[start : start + 512])) + data[start + 512 :]


def test_a_damaged_cache_file_is_compiled_again(tmp_path):
    def area():
        return run_script(tmp_path, AREA, NUMBA_CACHE_DIR=str(tmp_path))

    assert area() == "[0.0, 6.0] True"
    for damage in (lambda data: b"", lambda data: data[: len(data) // 2], zero_the_code):
        (file,) = tmp_path.rglob("put_area-*")
        file.write_bytes(damage(file.read_bytes()))
        assert area() == "[0.0, 6.0] True"
    assert area() == "[0.0, 6.0] False"


def test_numbas_own_cache_is_mended_too(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "FASTPRIOR_PUBLIC_NUMBA": "1"}
    run_script(tmp_path, AREA, **settings)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert run_script(tmp_path, AREA, **settings) == "[0.0, 6.0] True"
    assert run_script(tmp_path, AREA, **settings) == "[0.0, 6.0] False"


def test_a_numba_in_which_a_private_method_has_moved(tmp_path):
    copy = shutil.copytree(numba.__path__[0], tmp_path / "numba", ignore=lambda *_: ["tests"])
    shutil.copytree(
        f"{numba.__path__[0]}/tests",
        copy / "tests",
        ignore=lambda _, names: set(names) - {"__init__.py"},
    )
    codegen = copy / "core" / "codegen.py"
    codegen.write_text(codegen.read_text().replace("_function_pass_manager", "_passes"))
    script = AREA + "        print(fastprior.cpu.runtime.compile.WHY_PUBLIC)"
    printed = run_script(tmp_path, script, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert printed.splitlines() == [
        "[0.0, 6.0] True",
        "a private one has moved: JITCPUCodegen has no _function_pass_manager",
    ]


def test_info_says_that_an_untested_numba_gets_the_public_names():
    script = "import numba, runpy; numba.__version__ = '0.99.0'; runpy.run_module('fastprior')"
    assert "public names (the private ones are tested with" in run("-c", script, "info").stdout


def test_without_the_compiler_the_import_works_and_a_call_says_why_not(tmp_path):
    script = """
        import numpy as np, fastprior
        print(fastprior.mirror.box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2]], np.empty((1, 1))))
        try:
            fastprior.box_area([[0, 0, 1, 1]])
        except ValueError as error:
            print(str(error).split("; ")[-1])
    """
    assert run_script(tmp_path, script, NUMBA_DISABLE_JIT="1") == "[[0.5]]\nunset NUMBA_DISABLE_JIT"


def test_quick_types_differ_wherever_numbas_do():
    square = np.zeros((3, 3))
    shifted = np.zeros(25, "u1")[1:].view("f8")
    arrays = square, square.T, square[::2], square[0], square.astype("f4"), shifted
    values = [(value,) for value in (*arrays, 1, 1.0, True, np.float32(1), (1, 2), (1, 2.0))]
    assert len({quick_types(args) for args in values}) == len(values)


def test_put_four_refuses_a_matrix():
    @Kernel
    def fill(out):
        put_four(out, 0, (1.0, 2.0, 3.0, 4.0))

    with pytest.raises(numba.TypingError, match="float"):
        fill(np.zeros((8, 4)))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
def test_the_cache_needs_no_tempfile_and_leaves_only_files_that_all_can_read(tmp_path, monkeypatch):
    locked, free, umask = tmp_path / "locked", tmp_path / "free", os.umask(0o022)
    (locked / "kernel").mkdir(parents=True)  # No file can take its place.
    monkeypatch.setattr(kernel_cache, "_folders", lambda: [locked, free])
    monkeypatch.setattr("os.mkdir", functools.partial(_only_named, os.mkdir, {locked, free}))
    try:
        kernel_cache.write("kernel", b"code")
    finally:
        os.umask(umask)
    assert kernel_cache.read("kernel") == b"code"
    assert [path.name for folder in (locked, free) for path in folder.iterdir()] == ["kernel"] * 2
    assert (free / "kernel").stat().st_mode & 0o777 == 0o644


def _only_named(mkdir, folders, path, *more):
    assert Path(path) in folders
    return mkdir(path, *more)
