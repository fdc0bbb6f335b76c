"""What import-linter cannot see."""

import ast
import importlib
import inspect
import typing

import pytest

import fastprior
from fastprior._core.kernels import EntryPoint, Kernels
from fastprior._util.kinds import RuleName
from fastprior.assign.assigner import RULES
from fastprior.cpu import CpuKernels
from fastprior.cuda import CudaKernels
from fastprior.postprocess.families import FAMILIES, FamilyName
from fastprior.priors.dialects import DIALECTS, DialectName
from fastprior.priors.presets import PRESETS, PresetName

from .processes import ROOT, run_script

# Those of NamedTuple, and a frame for a warning or a simulated array.
STANDARD = {"_asdict", "_fields", "_make", "_replace", "_getframe"}
# The modules that may use Numba's private names, one for each back end, or PyTorch's.
EXEMPT = {"private_numba.py", "numba_internals.py", "torch_compat.py"}


def foreign_private_names(source):
    own, used = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.ImportFrom) and node.module:
            used.update(name.name for name in node.names)
        elif isinstance(node, ast.Attribute):
            is_inside = ast.unparse(node.value) in ("self", "cls", "super()")
            (own if is_inside else used).add(node.attr)
    return {name for name in used - own - STANDARD if name[0] == "_" and name[1:2] != "_"}


def test_no_module_reads_anothers_private_names():
    assert foreign_private_names("from a import _b\nx._c, self._d, y._d") == {"_b", "_c"}
    files = [file for file in (ROOT / "fastprior").rglob("*.py") if file.name not in EXEMPT]
    found = {str(file.relative_to(ROOT)): foreign_private_names(file.read_text()) for file in files}
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("names", "table"),
    [
        (RuleName, RULES),
        (DialectName, DIALECTS),
        (PresetName, PRESETS),
        (FamilyName, FAMILIES),
    ],
)
def test_a_literal_lists_the_rows_of_its_table(names, table):
    assert typing.get_args(names) == tuple(table)


@pytest.mark.parametrize("name", [n for n, v in vars(Kernels).items() if type(v) is EntryPoint])
def test_both_back_ends_have_each_entry_point_as_it_is_declared(name):
    def parameters(function):
        return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]

    declared = parameters(vars(Kernels)[name].declared)[1:]
    assert parameters(getattr(CpuKernels, name)) == declared
    assert parameters(getattr(CudaKernels, name))[1:] == declared


def test_the_import_loads_next_to_nothing(tmp_path):
    script = """
        import sys, fastprior
        print(*sorted(name for name in sys.modules if name.startswith(("fastprior.", "numba"))))
        fastprior.box_area([[0, 0, 1, 1]])
        print(*(name for name in sys.modules if name.startswith("fastprior.io")))
    """
    assert run_script(tmp_path, script).split() == [
        f"fastprior.{name}" for name in ("_util", "_util.process", "_version")
    ]


def test_editors_see_the_names_that_programs_do():
    tree = ast.parse((ROOT / "fastprior/__init__.py").read_text())
    (branch,) = (node for node in tree.body if isinstance(node, ast.If))
    imported = [(node.module, name.asname) for node in branch.body for name in node.names]
    assert sorted(name for _, name in imported) == fastprior.__all__
    assert set(fastprior.__all__) <= set(dir(fastprior))
    for module, name in imported:
        home = importlib.import_module(f"fastprior.{module}" if module else "fastprior")
        assert getattr(home, name) is getattr(fastprior, name)
