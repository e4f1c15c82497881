"""Builds the command line from the modules in `commands`, and turns errors into exit codes."""

import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from pycontrol.cli import commands

BAD_INPUT = 2


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"glucofmu {version('glucofmu')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Glucose-insulin co-simulation for research. Not a medical device."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Rich's help takes longer to import than all the rest.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: 0 done, 1 a check failed, 2 bad input, 130 interrupted."""
    if arguments is None:
        gc.set_threshold(50_000)  # At the default, collecting takes a sixth of the imports' time.
    try:
        build_app()(arguments, prog_name="glucofmu")
    except Exception as error:
        from cosim.errors import GlucoFmuError  # Importing `cosim` would slow down --help.

        if not isinstance(error, GlucoFmuError | OSError) or os.environ.get("GLUCOFMU_TRACEBACK"):
            raise
        typer.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT)
    finally:
        if arguments is None:
            gc.freeze()  # Collecting numba's and pandas' objects would delay the exit.
