"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"this needs {module}; {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f"install the {extra} extra: pip install '.[{extra}]' in fastprior's folder"
