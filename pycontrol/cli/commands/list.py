"""`glucofmu list`: the names that a study can use."""

from typing import Annotated

import typer


def list_names(
    kind: Annotated[str | None, typer.Argument(help="Only these, such as controllers.")] = None,
    model: Annotated[str, typer.Option(help="Whose cohorts to show.")] = "uva-padova",
) -> None:
    """List models, cohorts, scenarios, devices, engines and controllers."""
    from cosim.errors import InputError, suggest
    from pycontrol.catalog import catalog

    kinds = catalog(model)
    groups = {name: [name] for name in kinds} | {"devices": ["sensors", "pumps", "pens"]}
    wanted = list(kinds) if kind is None else groups.get(kind.lower().removesuffix("s") + "s")
    if wanted is None:
        raise InputError(f"There is no list of '{kind}'. {suggest(str(kind), groups)}")
    width = max(len(name) for each in wanted for name in kinds[each])
    sections = []
    for each in wanted:
        heading = f"Cohorts of {model}" if each == "cohorts" else each.capitalize()
        lines = (f"  {name:{width}}  {about}" for name, about in kinds[each].items())
        sections.append("\n".join([heading, *lines]))
    typer.echo("\n\n".join(sections))


def register(app: typer.Typer) -> None:
    app.command("list")(list_names)
