"""Every public function, class and method is typed and documented, and its example is true."""

import doctest
import inspect
import re
import typing

import numpy as np
import pytest

import fastprior

from .pages import write_model, write_samples

EXPORTED = {name: getattr(fastprior, name) for name in fastprior.__all__}


def public_callables():
    found = {name: value for name, value in EXPORTED.items() if callable(value)}
    found |= {
        f"mirror.{name}": getattr(fastprior.mirror, name) for name in fastprior.mirror.__all__
    }
    for name, kind in list(found.items()):
        for member, value in inspect.getmembers(kind) if inspect.isclass(kind) else ():
            is_ours = str(getattr(value, "__module__", "")).startswith("fastprior")
            if is_ours and inspect.isroutine(value) and (member[0] != "_" or member == "__call__"):
                found[f"{name}.{member}"] = value
    return [pytest.param(value, id=name) for name, value in found.items()]


pytestmark = pytest.mark.parametrize("public", public_callables())


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    write_model(folder, "yolo26n-seg.onnx", "segment")
    return folder


def test_the_example_is_true(public, samples, monkeypatch):
    monkeypatch.chdir(samples)
    names = {"np": np, **EXPORTED}
    examples = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed


def test_every_argument_is_described(public):
    prose = public.__doc__.split(">>>")[0]
    arguments = [name for name in inspect.signature(public).parameters if name[0] != "_"]
    assert [a for a in arguments if a != "self" and not re.search(rf"\b{a}\b", prose)] == []


def test_no_argument_result_or_field_is_any(public):
    function = public.__init__ if inspect.isclass(public) else public
    overloads = typing.get_overloads(function) if hasattr(function, "__module__") else []
    for part in (public, function, *overloads):
        for name, hint in getattr(part, "__annotations__", {}).items():
            assert name[0] == "_" or typing.Any not in (hint, *typing.get_args(hint)), name
