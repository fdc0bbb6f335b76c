"""What import-linter cannot see."""

import ast
import typing

import pytest

from fastprior._util.kinds import RuleName
from fastprior.assign.assigner import RULES
from fastprior.postprocess.families import FAMILIES, FamilyName
from fastprior.priors.dialects import DIALECTS, DialectName
from fastprior.priors.presets import PRESETS, PresetName

from .processes import ROOT

# Those of NamedTuple, and a frame for a warning or a simulated array.
STANDARD = {"_asdict", "_fields", "_make", "_replace", "_getframe"}
# The modules that may use Numba's private names, one for each back end, or PyTorch's.
EXEMPT = {"private_numba.py", "numba_internals.py", "private_torch.py"}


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
