"""The `fastprior` command. Each subcommand has a file of its own."""

import signal
import sys
import warnings

import typer

from .encode import encode
from .info import info
from .priors import priors
from .terminal import note

app = typer.Typer(
    help="Prior boxes and training targets for single-shot detectors.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (encode, priors, info):
    app.command()(command)


def main() -> None:
    # As an exception, so that a job that is told to stop removes its partial file.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    warnings.showwarning = lambda message, *where, **more: note(f"warning: {message}")
    try:
        app(prog_name="fastprior")
    except (ImportError, MemoryError, OSError, ValueError) as error:
        note(f"error: {_cause(error)}")
        sys.exit(1)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
