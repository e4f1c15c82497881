"""`glucofmu train`: train a policy from a recipe."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer


def train(
    recipe: Annotated[
        str | None, typer.Argument(help="A built-in recipe or a TOML file. Leave out to list them.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The policy to write.")] = Path("policy.safetensors"),
    seed: Annotated[int | None, typer.Option(help="In place of the recipe's seed.")] = None,
    steps: Annotated[int | None, typer.Option(help="In place of the recipe's steps.")] = None,
    start_from: Annotated[
        str | None, typer.Option(help="Fine-tune this policy: a file or a shipped one's name.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Train on this model alone.")] = None,
    ports: Annotated[Path | None, typer.Option(help="The port map of an FMU.")] = None,
    cohort: Annotated[str | None, typer.Option(help="Train on this cohort alone.")] = None,
    scenario: Annotated[str | None, typer.Option(help="Train on this scenario alone.")] = None,
    threads: Annotated[int, typer.Option(min=1, max=256, help="Threads for torch.")] = 1,
) -> None:
    """Train a policy. After Ctrl-C or a kill, the same command resumes."""
    from pycontrol.cli.progress import progress_bar
    from pycontrol.learning import training
    from pycontrol.learning.recipe import built_in_recipes, load_recipe

    if recipe is None:
        for name, description in built_in_recipes().items():
            typer.echo(f"{name:24}{description}")
        return
    chosen = load_recipe(
        recipe,
        _given(seed=seed, steps=steps, start_from=start_from),
        _given(model=model, ports=ports, cohort=cohort, scenario=scenario),
    )
    shown = set()
    with progress_bar("steps") as move_bar:

        def show(done: int, total: int, latest: Mapping[str, float]) -> None:
            if latest and latest["steps"] not in shown:
                shown.add(latest["steps"])
                over_the_bar = "\r\x1b[K"
                typer.echo(over_the_bar * sys.stderr.isatty() + _outcomes(latest), err=True)
            move_bar(min(done, total), total)

        try:
            result = training.train(chosen, out, threads=threads, progress=show)
        except KeyboardInterrupt:
            typer.echo("Stopped. Run the same command to resume.", err=True)
            raise
    named = result.path if result.path.suffix else result.path.absolute()  # Not taken for a name.
    resumed = f" (resumed at step {result.resumed_at:,})" if result.resumed_at else ""
    typer.echo(f"Wrote {result.path}{resumed}. Try it: glucofmu run --controller {named}")


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _outcomes(figures: Mapping[str, float]) -> str:
    return (
        "{steps:>13,.0f} steps {cpu_s:5.0f} CPU-s   in range {tir:5.1f}%   below 70 {tbr70:5.2f}%"
        "   failed {failed:.1f}%"
    ).format_map(figures)


def register(app: typer.Typer) -> None:
    app.command()(train)
