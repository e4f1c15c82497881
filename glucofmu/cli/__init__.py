"""The command line. Commands import their work when called, so that `--help` is quick."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from glucofmu import __version__
from glucofmu.cli import controllers, models, studies
from glucofmu.cli.options import NoRepeats, with_absolute_paths, with_library

BAD_INPUT = 2
COMMANDS: dict[str, Callable[..., None]] = {
    "run": studies.run,
    "simulate": studies.simulate,
    "report": studies.report,
    "reproduce": studies.reproduce,
    "validate": studies.validate,
    "list": studies.list_names,
    "check": controllers.check,
    "replay": controllers.replay,
    "train": controllers.train,
    "benchmark": controllers.benchmark,
    "export": controllers.export,
    "header": controllers.header,
    "cohort": models.cohort,
    "fit": models.fit,
    "build": models.build,
    "inspect": models.inspect,
    "system": models.system,
}


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"glucofmu {__version__}")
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
    for name, command in COMMANDS.items():
        app.command(name, cls=NoRepeats)(with_absolute_paths(with_library(command)))
    toolchain = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    for command in (models.install, models.status):
        toolchain.command()(command)
    app.add_typer(toolchain, name="toolchain", help="Install or check the Modelica compiler.")
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: 0 done, 1 a check failed, 2 bad input, 130 interrupted."""
    if arguments is None:
        gc.set_threshold(50_000)  # At the default, collecting takes a sixth of the imports' time.
        # While it compiles, numba would colour thousands of errors that it catches itself.
        os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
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
