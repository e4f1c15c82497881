"""`glucofmu toolchain`: install the Modelica compiler, or say which one is in use."""

from typing import Annotated

import typer


def install(
    force: Annotated[bool, typer.Option("--force", help="Replace a damaged one.")] = False,
) -> None:
    """Install OpenModelica and a C compiler in the cache, unless they are there."""
    from cosim.toolchain.compiler import chosen_compiler
    from cosim.toolchain.install import install_toolchain

    compiler = chosen_compiler()
    if compiler.managed and (force or not compiler.installed):
        typer.echo("Installing OpenModelica from conda-forge (1.4 GB on disk) ...", err=True)
    install_toolchain(force=force)
    status()


def status() -> None:
    """Say which compiler is in use. Exit 2 if there is none."""
    from cosim.toolchain.compiler import chosen_compiler

    compiler = chosen_compiler()
    typer.echo(f"OpenModelica {compiler.ask_version()} is ready: {compiler.omc}")


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    group.command()(install)
    group.command()(status)
    app.add_typer(group, name="toolchain", help="Install or check the Modelica compiler.")
