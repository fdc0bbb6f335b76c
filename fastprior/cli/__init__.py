"""The `fastprior` command. Each subcommand has a file of its own."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

from .._version import __version__
from ..jobs.shards import USER_ERRORS
from .coverage import coverage
from .encode import encode
from .fit import fit
from .info import info
from .priors import priors
from .terminal import note, report
from .warmup import warmup

app = typer.Typer(
    help="Make and fit a detector's priors, and assign a data set's boxes to them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (encode, coverage, fit, priors, info, warmup):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fastprior {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # As an exception, so that a job that is told to stop removes its partial file.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    warnings.showwarning = lambda message, *where, **more: note(f"warning: {message}")
    logger = logging.getLogger("fastprior")  # It says when kernels are being compiled.
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    # pyarrow's own allocator reserves a gigabyte, which counts against `ulimit -v`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.freeze()  # What the imports made stays, and need not be searched for garbage.
    atexit.register(gc.freeze)  # Nor what the compiler made, on the way out.
    try:
        app(prog_name="fastprior")
    except USER_ERRORS as error:
        report(error)
        sys.exit(1)
