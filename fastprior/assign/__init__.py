"""Training targets from ground-truth boxes."""

from .._util.process import import_late


def __getattr__(name: str) -> object:
    """Released pickles look for `Assigner` here.

    To import it at the top would deadlock with a thread that starts from one of the modules.
    """
    if name != "Assigner":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_late(f"{__name__}.assigner").Assigner
