"""The commands for models, their patients and systems of FMUs."""

import os
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer
from typer import Argument, Option

from glucofmu.cli.options import DateOrder, Person
from glucofmu.cli.progress import progress_bar


def build(
    model: Annotated[
        str, Argument(help="A built-in model, a .mo file or a package's folder.")
    ] = "uva-padova",
    class_name: Annotated[
        str | None, Option("--class", help="The class, if the file holds several.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The .fmu to write. Without it, the FMU stays in the cache.")
    ] = None,
    patient: Annotated[
        str | None, Option(help="Start from this patient's values, such as adult#003.")
    ] = None,
    cohort: Annotated[
        str | None, Option(help="The cohort of that patient. Alone, a parameter set for each one.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of that sample.")] = 0,
    portable: Annotated[
        bool, Option("--portable", help="For Windows, macOS and Linux, with saved states.")
    ] = False,
    fmi: Annotated[int, Option(min=2, max=3, help="The FMI version; 3 needs --portable.")] = 2,
) -> None:
    """Compile a Modelica model to an FMU, and print its path."""
    from cosim.actions.standalone import export_fmu

    typer.echo(
        export_fmu(
            model,
            class_name=class_name,
            out=out,
            patient=patient,
            cohort=cohort,
            seed=seed,
            portable=portable,
            fmi=fmi,
        )
    )


def inspect(
    model: Annotated[
        str, Argument(help="A built-in model, or a .mo, SBML or .fmu file.")
    ] = "uva-padova",
    ports: Annotated[Path | None, Option(help="A port map to check against the model.")] = None,
    out: Annotated[Path | None, Option(help="Save the draft port map here.")] = None,
) -> None:
    """Show a model's ports and parameters, and draft its port map."""
    from cosim.actions.inspection import inspect_model
    from cosim.errors import InputError
    from cosim.files.output import refuse_existing, write_text

    inspection = inspect_model(model, ports)
    if out is not None:
        if inspection.draft_port_map is None:
            raise InputError(f"'{model}' needs no port map. Drop --out.")
        refuse_existing(out)
        write_text(out, inspection.draft_port_map)
    typer.echo(str(inspection))


def cohort(
    name: Annotated[
        str | None, Argument(help="A cohort's or patient's name, sample:N or a CSV file.")
    ] = None,
    model: Annotated[str, Option(help="A built-in model, .mo or .fmu.")] = "uva-padova",
    ports: Annotated[Path | None, Option(help="The port map of a .mo or .fmu file.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of a sample and of a split.")] = 0,
    out: Annotated[
        Path | None, Option(help="The CSV file to write; the training set, if split.")
    ] = None,
    test_out: Annotated[
        Path | None, Option(help="Split the cohort, and write the test set here.")
    ] = None,
    test_share: Annotated[float, Option(help="The test set's share of patients.")] = 0.25,
) -> None:
    """Show a cohort's values, units and source, or write it to CSV."""
    from cosim.cohorts.catalog import describe_cohort, load_cohort
    from cosim.cohorts.csv_format import check_new_file, write_cohort
    from cosim.cohorts.split import split_cohort
    from cosim.errors import InputError
    from cosim.models.catalog import load_model

    if test_out and (out is None or out.resolve() == test_out.resolve()):
        raise InputError("A split writes two files. Give different paths to --out and --test-out.")
    paths = [path for path in (out, test_out) if path]
    for path in paths:
        check_new_file(path)
    physiology = load_model(model, ports)
    whole = load_cohort(physiology, name, seed)
    if not paths:
        typer.echo(describe_cohort(physiology, whole))
        return
    parts = split_cohort(whole, test_share, seed) if test_out else (whole,)
    for path, part in zip(paths, parts, strict=True):
        write_cohort(physiology, part, path)
        typer.echo(f"Wrote {len(part):,} patient{'s' * (len(part) > 1)} to {path}")


def fit(
    file: Annotated[Path, Argument(help="A CGM export or a table, with meals and insulin in it.")],
    model: Annotated[str, Option(help="A built-in model or a .mo file.")] = "uva-padova",
    ports: Annotated[Path | None, Option(help="The port map of a .mo file.")] = None,
    out: Annotated[Path, Option(help="The cohort to write. The other files go beside it.")] = Path(
        "fitted.csv"
    ),
    weight: Annotated[
        float | None, Option(help="Body weight in kg. By default it is fitted too.")
    ] = None,
    basal: Annotated[
        float | None, Option(help="The basal rate in U/h, where the file lacks it.")
    ] = None,
    days: Annotated[int, Option(help="Use the last days, up to 28.")] = 14,
    members: Annotated[int, Option(help="Patients in the ensemble.")] = 25,
    seed: Annotated[int, Option(min=0, help="For the search and the ensemble.")] = 0,
    person: Person = None,
    date_order: DateOrder = None,
    timezone: Annotated[
        str | None, Option(help="The person's zone, for a file with times in UTC.")
    ] = None,
) -> None:
    """Fit a twin to one person's CGM, meals and insulin. It can replay their days."""
    # The matrices are small, so more threads would only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from cosim.fitting.report import summary
    from pycontrol.actions import fit_person

    with progress_bar("stages") as show:
        found, files = fit_person(
            file,
            model,
            ports=ports,
            out=out,
            person=person,
            date_order=date_order,
            timezone=timezone,
            weight_kg=weight,
            basal_u_h=basal,
            days=days,
            members=members,
            seed=seed,
            progress=show,
        )
    assert files
    for line in (*summary(found), *found.notes):
        typer.echo(line)
    typer.echo(f"Cohort: {files.cohort}\nScenario: {files.scenario}\nReport: {files.report}")
    if not found.check.passes:
        raise typer.Exit(1)
    typer.echo(f"Replay the days: glucofmu run {quote(str(files.study))} --out what-if")


def system(
    file: Annotated[Path, Argument(help="An .ssp package, an .ssd beside its FMUs, or one .fmu.")],
    days: Annotated[
        float | None, Option(help="How long. By default the file's stop time, or one day.")
    ] = None,
    seconds: Annotated[float | None, Option(help="How long, in place of --days.")] = None,
    out: Annotated[Path, Option(help="Folder for signals.csv and the rest.")] = Path("system"),
    step: Annotated[
        list[str] | None,
        Option(help="The step in seconds, or COMPONENT=SECONDS for one. May be repeated."),
    ] = None,
    method: Annotated[str | None, Option(help="jacobi (the default) or gauss-seidel.")] = None,
    loops: Annotated[str, Option(help="solve algebraic loops, or delay them a step.")] = "solve",
    record: Annotated[
        float | None, Option(help="Seconds between rows. By default, every step.")
    ] = None,
    engine: Annotated[str, Option(help="fmpy or pyfmi.")] = "fmpy",
    patient: Annotated[
        str | None, Option(help="The patient, if the file holds a cohort. By default its first.")
    ] = None,
) -> None:
    """Run an FMU or a wired set of them. Writes the value of every connector."""
    from cosim.actions.system_run import SIGNALS, run_system
    from cosim.files.output import REPORT

    steps: dict[str, str] = {}
    for name, _, size in (each.rpartition("=") for each in step or ()):
        if steps.setdefault(name.strip(), size) != size:
            whose = f" for {name}" if name else ""
            raise typer.BadParameter(f"Two steps are given{whose}. Keep one.", param_hint="--step")
    with progress_bar("steps") as progress:
        run = run_system(
            file,
            out=out,
            progress=progress,
            days=days,
            seconds=seconds,
            step_s=steps.pop("", None),
            steps_s=steps,
            method=method,
            loops=loops,
            record_s=record,
            engine=engine,
            patient=patient,
        )
    plan, signals = run.simulation.plan, run.simulation.signals
    for note in plan.system.notes:
        typer.echo(f"Warning: {note}", err=True)
    typer.echo(f"{', '.join(plan.ticks)}: {plan.method}, every {plan.tick_s:g} s.")
    typer.echo(
        f"Wrote {len(signals):,} rows of {signals.shape[1] - 1} connectors to {out / SIGNALS}"
    )
    if run.outcomes is not None:
        for row in run.outcomes.to_dict("records"):
            summary = f"mean {row['mean_mg_dl']:.1f} mg/dL, {row['tir']:.1f}% in range"
            typer.echo(f"{row['patient']}: {summary}{', failed' * row['failed']}.")
        typer.echo(f"Report: {out / REPORT}")


def install(
    force: Annotated[bool, Option("--force", help="Replace a damaged one.")] = False,
) -> None:
    """Install OpenModelica and a C compiler in the cache, if missing."""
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
