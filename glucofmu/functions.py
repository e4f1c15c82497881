"""The public functions: each states its full contract, and hands over to the code that does it.

They import that code when called, so that using one does not load the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd
    from minari import MinariDataset
    from stable_baselines3.common.vec_env import VecEnv

    from cosim.cohorts.cohort import Cohort
    from cosim.design.linear import LinearModel
    from cosim.design.symbolic import CasadiModel
    from cosim.devices.catalog import Pen, Pump, Sensor
    from cosim.engines.protocol import Patients
    from cosim.fitting.fit import Fit
    from cosim.outcomes.scoring import Scoring
    from cosim.records.record import Record
    from cosim.scenarios.scenario import Scenario
    from pycontrol.check.findings import Verdict
    from pycontrol.export.controller import Export
    from pycontrol.learning.policy import Policy
    from pycontrol.learning.training import Training
    from pycontrol.trials.result import Result

PathOrText = str | Path
Folders = Sequence[PathOrText] | PathOrText | None
Table = Mapping[str, Any]  # The keys of a table in a TOML file.
Progress = Callable[[float, float], None]  # Takes the amount done and the total.
DateOrder = Literal["day-first", "month-first", "year-first"]


def run(
    study: PathOrText | None = None,
    *,
    controllers: Sequence[object] | object = None,
    arms: Sequence[object] | None = None,
    run_in: int | Table | None = None,
    analysis: Table | None = None,
    model: PathOrText | None = None,
    models: Sequence[PathOrText | Table] | None = None,
    ports: PathOrText | None = None,
    library: Folders = None,
    cohort: PathOrText | Sequence[str] | Cohort | pd.DataFrame | None = None,
    parameters: Mapping[str, float] | None = None,
    scenario: PathOrText | Table | Scenario | None = None,
    meals: PathOrText | Table | None = None,
    sensor: str | Table | Sensor | None = None,
    therapy: Literal["pump", "pens"] | None = None,
    pump: str | Table | Pump | None = None,
    pen: str | Table | Pen | None = None,
    long_acting_pen: str | Table | Pen | None = None,
    insulin: str | None = None,
    long_acting_insulin: str | None = None,
    days: float | None = None,
    step_min: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    engine: str | None = None,
    scoring: Table | Scoring | None = None,
    traces: bool | None = None,
    signals: bool | None = None,
    record: Sequence[str] | str | None = None,
    unit: str | None = None,
    title: str | None = None,
    out: PathOrText | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Result:
    """Try controllers on a cohort. All meet the same patients, meals and sensor noise.

    A keyword overrides the study file: `scoring`, `analysis`, `run_in` and `parameters` do so key
    by key. What neither gives has the default that is named here.

    Args:
        study: A study file, in TOML or JSON, or `"free-living"`: 200 people for 14 days, in which
            `"basal-bolus"` is always an arm, as usual care.
        controllers: One or several, by default `"basal-bolus"` and `"pid"`. Each is a text such
            as `"pid:target_mg_dl=110"` or `"mine.py:Mine"`, a class, an instance, a
            `functools.partial`, or a dict of `use`, `name` and `options`. The first is the
            baseline.
        arms: In place of `controllers`, dicts of a `name`, a `controller` and what else differs,
            such as `insulin`, `sensor`, `habits`, `scale` or `changes` on later days.
        run_in: Unscored first days that all arms share: their number, or a dict of `days` and
            `controller`, by default `"basal-bolus"`.
        analysis: The tests to make, as in `{"primary": "tir", "margin": 3, "subgroups": ["age"]}`.
        model: A built-in model, or a `.mo`, `.fmu` or `.ssp` file. By default `"uva-padova"`.
        models: Several, in place of `model`. A dict gives one its own `cohort`, `ports` and
            `parameters`.
        ports: The port map of a `.mo` or `.fmu` file that has its own names or units.
        library: Folders of Modelica libraries that the model uses.
        cohort: Whatever `load_cohort` takes or returns. By default the model's own patients.
        parameters: Model parameters to set on every patient, in the model's units.
        scenario: A name, a file, or a dict of a scenario's keys. By default `"random-meals"`.
        meals: An FMU that supplies meals on top of the scenario.
        sensor: A name, or a dict of settings. By default `"dexcom-g6"`.
        therapy: By default what each controller needs, or else a pump.
        pump: A name, or a dict of settings. By default `"omnipod"`.
        pen: The pen for boluses. By default `"half-unit"`.
        long_acting_pen: The pen for long-acting insulin. By default `"long-acting"`, or
            `"weekly"` for icodec.
        insulin: `"aspart"` (the default), `"lispro"`, `"faster-aspart"` or `"regular"`.
        long_acting_insulin: `"glargine-u100"` (the default), `"glargine-u300"`, `"degludec"` or
            weekly `"icodec"`.
        days: The length of a run. By default the scenario's.
        step_min: Minutes between decisions. By default what each controller needs, or else the
            sensor's interval.
        repeats: Runs of each patient, with other meals and noise. By default 1.
        seed: Sets sampled patients, meals and noise. By default 0.
        engine: `"auto"` (the default), `"lockstep"`, `"fmpy"` or `"pyfmi"`.
        scoring: Which glucose is scored, and when, as in `{"glucose": "cgm", "skip_days": 1}`.
            `"periods": ["night", "day"]` scores those too.
        traces: Whether to keep every sample, as by default. `Result.plot` needs them.
        signals: Whether the traces hold the controllers' own signals. By default they do, but for
            a built-in controller's in a large trial.
        record: Variables of the model, such as `"plasmaInsulin"`, for the traces and the report.
        unit: `"mmol/L"`, to show glucose so in the report and the plots.
        title: The report's heading.
        out: A new or empty folder for the run, or this study's unfinished one, which is resumed.
            Without it, the files are temporary, and `Result.save` keeps them.
        workers: The processes to use. By default, one for each core.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        progress: Is called with the patient-days done and their total.

    Returns:
        The summary, outcomes and traces.

    Examples:
        >>> result = glucofmu.run(controllers=["basal-bolus", "pid"], cohort="adults", days=2)
        >>> result.summary[["controller", "runs"]]
            controller  runs
        0  basal-bolus    10
        1          pid    10
    """
    given = _given(locals())
    from pycontrol.trials.result import in_temporary_folder
    from pycontrol.trials.run import run_study

    def write(folder: PathOrText) -> Result:
        given["out"] = folder
        return run_study(**given)

    return in_temporary_folder(write) if out is None else write(out)


def sweep(
    controller: object,
    grid: Table,
    study: PathOrText | None = None,
    *,
    model: PathOrText | None = None,
    cohort: PathOrText | Sequence[str] | Cohort | pd.DataFrame | None = None,
    scenario: PathOrText | Table | Scenario | None = None,
    days: float | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    scoring: Table | Scoring | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Try every combination of a controller's options, on the same patients and days.

    Args:
        controller: A controller, in any form that `run` takes.
        grid: The values of each option.
        study: A study file or `"free-living"`. Its arms and its analysis are left out. The
            keywords override it, and mean what they do in `run`.
        model: A built-in model, or a file.
        cohort: The patients.
        scenario: Their meals and other events.
        days: The length of a run.
        repeats: Runs of each patient.
        seed: Sets sampled patients, meals and noise.
        scoring: Which glucose is scored, and when.
        workers: The processes to use.
        scheduler: The address of a Dask scheduler.
        progress: Is called with the patient-days done and their total.

    Returns:
        A row for each model and combination: the options, `runs`, the mean of each outcome, and
        how many runs `failed`.

    Examples:
        >>> table = glucofmu.sweep("pid", {"target_mg_dl": [110, 140]}, cohort="adults", days=1)
        >>> int(table.sort_values("mean_mg_dl")["target_mg_dl"].iloc[0])
        110
    """
    given = _given(locals())
    from pycontrol.trials.sweep import sweep

    return sweep(**given)


def validate(
    out: PathOrText | None = None,
    *,
    seed: int = 0,
    records: PathOrText | None = None,
    oref0: bool = False,
    challenges_only: bool = False,
) -> pd.DataFrame:
    """Check the simulation against clinical challenges, real records and published trials.

    Args:
        out: A new or empty folder for `validation.csv` and the report. Without it, none is kept.
        seed: Sets the people and their days.
        records: A folder of the real records, to judge single days against.
        oref0: Whether to add the CREATE trial, which needs Node and takes minutes.
        challenges_only: Whether to leave out everyday life and the trials.

    Returns:
        A row for each check: its `source`, the `reference`, the limits `low` and `high`, the
        `simulated` value, whether it `holds`, and whether any constant was `fitted` to it.

    Examples:
        >>> checks = glucofmu.validate(challenges_only=True)
        >>> bool(checks.query("source == 'Ranjan 2016'")["holds"].all())
        True
    """
    from pycontrol.validation.run import validate

    return validate(out, seed=seed, records=records, oref0=oref0, challenges_only=challenges_only)


def load(folder: PathOrText) -> Result:
    """Open a finished run folder: that of a trial, a reproduced paper or a system of FMUs.

    Args:
        folder: The folder that holds `run.json`.

    Examples:
        >>> folder = glucofmu.run(cohort="adult#001", days=1).save("trial")
        >>> glucofmu.load("trial").outcomes["controller"].tolist()
        ['basal-bolus', 'pid']
    """
    from pycontrol.trials.result import Result

    return Result(folder)


def simulate(
    inputs: PathOrText | pd.DataFrame,
    model: PathOrText = "uva-padova",
    cohort: PathOrText | Sequence[str] | None = None,
    *,
    engine: str = "auto",
    ports: PathOrText | None = None,
    library: Folders = None,
    seed: int = 0,
    parameters: Mapping[str, float] | None = None,
    insulin: str | None = None,
    long_acting_insulin: str | None = None,
    record: Sequence[str] | str | None = None,
) -> pd.DataFrame:
    """Feed given insulin and carbohydrate to patients, with no devices and no controller.

    Args:
        inputs: A table or its file, with the columns `minute`, `insulin_u_min` (U/min) and
            `carbs_g_min` (g/min), and perhaps `patient`, `long_acting_u_min`, `glucagon_ug_min`,
            `exercise`, `sensitivity` and the model's own inputs. A row holds until the next, and
            the last ends the run.
        model: A built-in model, or a `.mo` or `.fmu` file.
        cohort: A cohort's or patient's name, `"sample:N"` or a CSV file.
        engine: `"auto"`, `"lockstep"`, `"fmpy"` or `"pyfmi"`.
        ports: The port map of a `.mo` or `.fmu` file that has its own names or units.
        library: Folders of Modelica libraries that the model uses.
        seed: The seed of a sampled cohort.
        parameters: Model parameters to set on every patient, in the model's units.
        insulin: As in `run`.
        long_acting_insulin: As in `run`. Icodec needs the parameter `startLongActingDose`.
        record: Variables of the model to add as columns. Their units are in `attrs["units"]`.

    Returns:
        Each patient's plasma and interstitial glucose in mg/dL, every 5 minutes from minute 0.

    Examples:
        >>> import pandas as pd
        >>> meal = {"minute": [0, 10, 120], "insulin_u_min": 0.02, "carbs_g_min": [5, 0, 0]}
        >>> table = glucofmu.simulate(pd.DataFrame(meal), cohort="adult#001")
        >>> glucose = table.set_index("minute")["plasma_glucose_mg_dl"]
        >>> print(glucose[120] > glucose[0] + 30)
        True
    """
    given = _given(locals(), paths=["ports"])
    from cosim.master import open_loop
    from cosim.toolchain.libraries import searching

    with searching(given.pop("library", None)):
        return open_loop.simulate(**given)


def check(
    controller: object,
    *,
    options: Table | None = None,
    quick: bool = False,
    marks: PathOrText | Table | None = None,
    seed: int = 0,
    model: PathOrText | None = None,
    ports: PathOrText | None = None,
    cohort: PathOrText | Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fail_fast: bool = False,
    out: PathOrText | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Search for the inputs, meals, faults and patients in which a controller breaks or does harm.

    Args:
        controller: A controller, in any form that `run` takes.
        options: Keywords for its constructor.
        quick: Run every check on fewer patients.
        marks: A file of pass marks and bounds, or a dict of its keys.
        seed: Sets meals, noise and the search.
        model: The one model to check on, as in `run`.
        ports: The port map of an FMU.
        cohort: The one cohort to check on, as in `run`.
        workers: How many processes a slow controller gets. By default, one for each core.
        scheduler: The address of a Dask scheduler, whose workers it gets instead.
        fail_fast: End at the first failure.
        out: A new or empty folder for the report, JUnit XML and a study that replays each finding.
        progress: Is called with the checks done and their total.

    Returns:
        The verdict, with `passed`, `status`, `causes`, `effectiveness` and all `findings`.

    Examples:
        >>> class Negative:
        ...     def __init__(self, profile): ...
        ...     def step(self, observation):
        ...         return -1.0
        >>> glucofmu.check(Negative, quick=True).passed
        False
    """
    given = _given(locals(), paths=["ports"])
    from pycontrol.check.run import check_controller

    return check_controller(**given)


def replay(
    file: PathOrText, controller: object = None, *, options: Table | None = None
) -> pd.DataFrame:
    """Feed a controller the scripted readings that a finding of `check` came with.

    It runs in this process, so a debugger can stop inside it.

    Args:
        file: The scripts, such as "checked/dosing/stacking.toml".
        controller: One to try in place of the one that the file names.
        options: Keywords for its constructor.

    Returns:
        A row for each script and step, with what the controller saw and what it asked for.

    Examples:
        >>> text = "controller = 'pid'\\nminutes = 60\\nscripts = [{ knots = [[0, 45]] }]"
        >>> with open("low.toml", "w") as file:
        ...     print(text, file=file)
        >>> float(glucofmu.replay("low.toml")["basal_u_h"].max())
        0.0
    """
    from pycontrol.check.replay import replay

    return replay(file, controller, options)


def read_record(
    path: PathOrText,
    *,
    person: str | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
) -> Record:
    """Read one person's data: a sensor's, pump's or app's export, or a table.

    Args:
        path: The file, which may be a zip or gzip. A plain table needs `time` and `glucose`.
        person: Whom to read from a table of many people.
        date_order: How to read dates, for a file that does not show it.
        timezone: The person's zone, such as `"Europe/Berlin"`, for a file with times in UTC.

    Returns:
        The readings as `glucose_mg_dl`, a Series by time, with any meals and insulin.

    Examples:
        >>> with open("cgm.csv", "w") as file:
        ...     print("time,glucose (mmol/L)", file=file)
        ...     print("2024-03-14 08:00,5.0", "2024-03-14 08:05,5.5", sep="\\n", file=file)
        >>> glucofmu.read_record("cgm.csv").glucose_mg_dl.round().tolist()
        [90.0, 99.0]
    """
    given = _given(locals())
    from cosim.records import load

    return load.read_record(**given)


def report(
    source: PathOrText | Record,
    out: PathOrText,
    *,
    patient: str | None = None,
    day: int | None = None,
    repeat: int | None = None,
    controller: str | Sequence[str] | None = None,
    unit: Literal["mg/dL", "mmol/L"] | None = None,
    days: int | None = None,
    person: str | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
) -> Path:
    """Write the ambulatory glucose profile of a person's data, a trial's report, or one day of it.

    Args:
        source: Whatever `read_record` takes or returns, or a run folder.
        out: The folder for `report.html` and, for a person's data, `outcomes.csv`.
        patient: Write the day view of this patient of the run.
        day: Its day, counted from 1. By default the patient's worst.
        repeat: Its repeat, by default 0.
        controller: Its arms, by default all.
        unit: The unit of glucose on the page. By default that of the file or the study.
        days: Use only the person's last days.
        person: As in `read_record`. Without it, a table of many people gives a cohort's report.
        date_order: As in `read_record`.
        timezone: As in `read_record`.

    Returns:
        The path of the page.

    Examples:
        >>> result = glucofmu.run(cohort="adult#001", days=1, out="trial")
        >>> glucofmu.report("trial", "again").name
        'report.html'
    """
    given = _given(locals())
    from pycontrol.actions import write_report

    return write_report(**given).page


def fit(
    record: PathOrText | Record,
    model: PathOrText = "uva-padova",
    *,
    weight_kg: float | None = None,
    basal_u_h: float | None = None,
    days: int = 14,
    members: int = 25,
    ports: PathOrText | None = None,
    library: Folders = None,
    seed: int = 0,
    population: Cohort | None = None,
    out: PathOrText | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fit a twin to one person's CGM readings, meals and insulin, to replay their days.

    Args:
        record: Whatever `read_record` takes or returns.
        model: A built-in model or a `.mo` file.
        weight_kg: Body weight. By default it is fitted too.
        basal_u_h: The pump's usual rate, for the times at which the record has none.
        days: Use the last days, up to 28.
        members: The patients in the ensemble. The first is the best fit.
        ports: The port map of a `.mo` file that has its own names or units.
        library: Folders of Modelica libraries that the model uses.
        seed: Sets the search and the ensemble.
        population: The patients that the prior is learnt from. By default the model's own.
        out: A CSV file for the ensemble. A report goes beside it and, if the fit passes its
            checks, a study that replays the days.
        progress: Is called with the stages done and their total.

    Returns:
        The fit, with a `cohort` that `run` takes, its `parameters` and its `check`.

    Examples:
        >>> import pandas as pd
        >>> day = glucofmu.run(controllers="basal-bolus", cohort="adult#003", days=1).traces
        >>> day["time"] = pd.date_range("2024-03-14", periods=288, freq="5min")
        >>> columns = ["time", "cgm_mg_dl", "carbs_g", "bolus_u", "basal_u"]
        >>> day[columns].to_csv("me.csv", index=False)
        >>> fitted = glucofmu.fit("me.csv", members=5)
        >>> len(fitted.cohort)
        5
    """
    given = _given(locals())
    from cosim.toolchain.libraries import searching
    from pycontrol.actions import fit_person

    with searching(given.pop("library", None)):
        return fit_person(**given)[0]


def train(
    recipe: PathOrText | Table,
    out: PathOrText,
    *,
    seed: int | None = None,
    steps: int | None = None,
    start_from: PathOrText | None = None,
    model: PathOrText | None = None,
    ports: PathOrText | None = None,
    cohort: PathOrText | Sequence[str] | None = None,
    scenario: PathOrText | None = None,
    threads: int = 1,
    progress: Callable[[int, int, Mapping[str, float]], None] | None = None,
) -> Training:
    """Train a policy. This needs `glucofmu[rl]`. After an interruption, the same call resumes.

    Args:
        recipe: A built-in recipe, a TOML file, or a dict of its keys.
        out: The `.safetensors` file to write. `run` takes its path as a controller.
        seed: In place of the recipe's seed.
        steps: The decisions to train on, in place of the recipe's.
        start_from: A policy to fine-tune: a file, or a shipped one's name.
        model: Train on this model alone.
        ports: The port map of a `.mo` or `.fmu` file that has its own names or units.
        cohort: Train on this cohort alone.
        scenario: Train on this scenario alone.
        threads: The threads that torch may use.
        progress: Is called with the steps done, their total and the latest evaluation.

    Returns:
        The policy, its path and its learning curve.

    Examples:
        >>> recipe = {"algorithm": "ppo", "steps": 1000, "worlds": [{"cohort": "adults"}]}
        >>> glucofmu.train(recipe, "mine.safetensors").path.name
        'mine.safetensors'
    """
    changes = _given({"seed": seed, "steps": steps, "start_from": start_from and str(start_from)})
    world = _given({"model": model, "ports": ports, "cohort": cohort, "scenario": scenario})
    from pycontrol.learning import training
    from pycontrol.learning.recipe import load_recipe

    chosen = load_recipe(recipe, changes, world)
    return training.train(chosen, out, threads=threads, progress=progress)


def sb3_env(num_envs: int, options: Table | None = None, *, env_id: str = "Glucose-v0") -> VecEnv:
    """Return the native vector environment as a `VecEnv` of Stable-Baselines3.

    Args:
        num_envs: The patients who run at once, in this process.
        options: The [environment's options](gymnasium.md#options).
        env_id: `"Glucose-v0"`, or `"GlucoseNormalized-v0"`.

    Returns:
        An environment that resets in the same step, and reports episodes as `Monitor` does.

    Examples:
        >>> glucofmu.sb3_env(10, {"cohort": "adults", "normalize": True}).reset().shape
        (10, 5)
    """
    from cosim.errors import InputError

    try:
        from pycontrol.plugins.sb3_env import Sb3VecEnv
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {error.name}: pip install stable-baselines3") from None
    return Sb3VecEnv(env_id, num_envs, **options or {})


def minari_dataset(
    dataset_id: str,
    controller: object,
    options: Table | None = None,
    *,
    episodes: int = 1,
    metadata: Table | None = None,
    out: PathOrText | None = None,
) -> MinariDataset:
    """Write a controller's runs as a Minari data set. This needs `glucofmu[offline]`.

    Args:
        dataset_id: A new ID, such as `"glucose/hybrid-v0"`.
        controller: Whatever `run` takes.
        options: The [environment's options](gymnasium.md#options). By default, `actions` are
            the doses that the controller needs.
        episodes: For each patient. They have the meals and noise of trials with the seeds `seed`,
            `seed` + 1 and so on.
        metadata: Minari's own keywords, such as `author` and `description`.
        out: A folder of data sets, in place of Minari's own or `MINARI_DATASETS_PATH`.

    Returns:
        The data set. `minari.load_dataset` finds it too, if it looks in that folder.

    Examples:
        >>> data = glucofmu.minari_dataset("pid-v0", "pid", {"cohort": "adults"}, out="datasets")
        >>> data.total_episodes, data[0].actions.shape
        (10, (288, 2))
    """
    from pycontrol.learning.offline import write_dataset

    return write_dataset(dataset_id, controller, options or {}, episodes, metadata or {}, out)


def benchmark(
    controllers: Sequence[object] | object,
    *,
    people: Literal["validation", "test"] = "validation",
    out: PathOrText | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Score controllers on the [free-living benchmark](benchmark.md): fixed people, for 14 days.

    Args:
        controllers: One or several, as `run` takes them.
        people: 200 validation adults and as many children, to choose by; or the 500 test adults
            and 500 test children, for one final score.
        out: A folder for the two trials, `adults` and `children`. By default they are temporary.
        workers: The processes to use. By default, one for each core.
        progress: Is called with the patient-days done in a group, and their total.

    Returns:
        A row for each group and controller: means over people, and the count of failed runs.

    Examples:
        >>> list(glucofmu.benchmark("hybrid")["group"])
        ['adults', 'children']
    """
    from cosim.files.keys import as_list
    from pycontrol.trials.benchmark import run_benchmark

    folder = Path(out) if out else None
    return run_benchmark(as_list(controllers), people, folder, workers, progress)


def export(
    source: object,
    out: PathOrText | None = None,
    *,
    files: Iterable[PathOrText] = (),
    patient: str | None = None,
    controller: object = None,
    model: PathOrText | None = None,
    cohort: PathOrText | None = None,
    portable: bool = False,
) -> Export:
    """Export a controller as an FMU, or a closed loop as an SSP. This needs `glucofmu[export]`.

    Args:
        source: A controller or a study file.
        out: A new `.fmu` for the controller alone, or `.ssp` for the whole loop. By default
            `controller.fmu`, or `study.ssp` for a study.
        files: Files or folders that the controller reads from beside itself.
        patient: The one patient of an `.ssp`. By default it holds the whole cohort.
        controller: The controller of a study. By default its first.
        model: The model to export with, or to set the controller up for.
        cohort: The cohort, likewise.
        portable: Whether the Modelica parts of an `.ssp` are portable FMUs.

    Returns:
        The `path` that was written, and `notes` on what the importing machine needs.

    Examples:
        >>> glucofmu.export("pid:target_mg_dl=110", "pid.fmu").path.name
        'pid.fmu'
    """
    given = _given(locals())
    from pycontrol.actions import export_source

    return export_source(**given)


def build(
    model: PathOrText = "uva-padova",
    *,
    class_name: str | None = None,
    out: PathOrText | None = None,
    patient: str | None = None,
    cohort: str | None = None,
    library: Folders = None,
    seed: int = 0,
    portable: bool = False,
    fmi: Literal[2, 3] = 2,
) -> Path:
    """Compile a Modelica model to an FMU.

    This needs `glucofmu toolchain install`, except for a portable FMU of a built-in model.

    Args:
        model: A built-in model, a class of GlucoFMU, a `.mo` file or a package's folder.
        class_name: The class, if the file holds several.
        out: A new `.fmu`. Without it, the FMU stays in the cache.
        patient: The patient whose values the FMU starts with, such as `"adult#003"`.
        cohort: The cohort that holds that patient. Without a patient, `out` gets a parameter set
            for each of its patients, and may be an `.ssp`.
        library: Folders of Modelica libraries that the model uses.
        seed: The seed of a sampled cohort.
        portable: Whether the FMU is for Windows, macOS and Linux, with saved states and
            directional derivatives. This needs `glucofmu[export]`.
        fmi: The FMI version. Only a portable FMU can be FMI 3.

    Returns:
        The path of the FMU.

    Examples:
        >>> glucofmu.build("uva-padova", patient="adult#003", out="adult3.fmu").name
        'adult3.fmu'
    """
    given = _given(locals(), paths=["out"])
    from cosim.actions.standalone import export_fmu
    from cosim.toolchain.libraries import searching

    with searching(given.pop("library", None)):
        return export_fmu(**given)


def run_system(
    path: PathOrText,
    *,
    days: float | None = None,
    seconds: float | None = None,
    step_s: float | None = None,
    steps_s: Mapping[str, float] | None = None,
    method: Literal["jacobi", "gauss-seidel"] | None = None,
    loops: Literal["solve", "delay"] = "solve",
    record_s: float | None = None,
    engine: Literal["fmpy", "pyfmi"] = "fmpy",
    patient: str | None = None,
    out: PathOrText | None = None,
    progress: Progress | None = None,
) -> Result:
    """Co-simulate an FMU or a wired set of them.

    Args:
        path: An `.ssp` package, an `.ssd` beside its FMUs, or one `.fmu`.
        days: The length. By default the file's stop time, or else one day.
        seconds: The length, in place of `days`.
        step_s: The step in seconds of the components that have none of their own.
        steps_s: Steps in seconds, by component.
        method: The order of stepping. By default the file's, or else `"jacobi"`.
        loops: Whether algebraic loops are solved, or delayed by a step.
        record_s: The seconds between rows. By default, every step.
        engine: The library that runs the FMUs.
        patient: The patient, if the file holds a cohort. By default its first.
        out: A folder for the run. Without it, the files are temporary.
        progress: Is called with the steps done and their total.

    Returns:
        Every connector's values as `signals`, and outcomes and traces if there is a patient.

    Examples:
        >>> loop = glucofmu.export("pid", "loop.ssp")
        >>> result = glucofmu.run_system("loop.ssp", seconds=3600, record_s=1800)
        >>> result.signals["time_s"].tolist()
        [0.0, 1800.0, 3600.0]
    """
    given = _given(locals())
    from cosim.actions import system_run
    from pycontrol.trials.result import Result, in_temporary_folder

    def write(folder: PathOrText) -> Result:
        given["out"] = folder
        return Result(system_run.run_system(**given).folder)

    return in_temporary_folder(write) if out is None else write(out)


def load_cohort(
    cohort: PathOrText | Sequence[str] | pd.DataFrame | None = None,
    *,
    model: PathOrText = "uva-padova",
    ports: PathOrText | None = None,
    library: Folders = None,
    seed: int = 0,
    parameters: Mapping[str, float] | None = None,
) -> Cohort:
    """Return patients with their parameters and therapy profiles.

    Args:
        cohort: A cohort's or patient's name, a list of such names, a CSV file or a DataFrame like
            it, `"sample:N"`, or `"sample:N:OTHER"` for a draw around another cohort. By default
            the model's own patients.
        model: A built-in model, or a `.mo` or `.fmu` file.
        ports: The port map of a `.mo` or `.fmu` file that has its own names or units.
        library: Folders of Modelica libraries that the model uses.
        seed: The seed of a sample.
        parameters: Model parameters to set on every patient, before any dose is titrated.

    Returns:
        A cohort that `run` takes with the same model. Its `to_frame()` has a row for each patient.

    Examples:
        >>> cohort = glucofmu.load_cohort(["adults", "child#001"])
        >>> len(cohort), cohort.names[-1]
        (11, 'child#001')
    """
    from cosim.cohorts import catalog
    from cosim.models.catalog import load_model
    from cosim.toolchain.libraries import searching

    with searching(library):
        loaded = load_model(model, Path(ports) if ports else None)
        return catalog.load_cohort(loaded, cohort, seed, parameters or {})


def linearize(
    model: PathOrText = "uva-padova",
    patient: str | None = None,
    *,
    inputs: Sequence[str] | str = ("insulin", "carbs"),
    outputs: Sequence[str] | str = ("plasmaGlucose", "interstitialGlucose"),
    glucose_mg_dl: float | None = None,
    at: Mapping[str, float] | None = None,
    minute: float | None = None,
    cohort: PathOrText | Cohort | pd.DataFrame | None = None,
    parameters: Mapping[str, float] | None = None,
    ports: PathOrText | None = None,
    library: Folders = None,
    seed: int = 0,
) -> LinearModel:
    """Return A, B, C and D of a patient at a steady state, with time in minutes.

    Only states that the inputs move and the outputs show are kept. Each input's response is
    checked against the simulator: a poor match gives a warning, and a useless one an error.

    Args:
        model: A built-in model, or a Modelica or SBML file that lockstep can run.
        patient: A name, such as `"adult#003"`. By default the model as it is written.
        inputs: Ports of the model, in their standard units, or its own inputs.
        outputs: Any variables of the model.
        glucose_mg_dl: The plasma glucose to hold, for which the insulin is then found. By default
            the patient rests on the basal rate.
        at: Inputs' values at the steady state, as in `{"sensitivity": 0.7}`. Others rest.
        minute: For a model that depends on time, the minute at which its clock stands still.
        cohort: The cohort that holds the patient: whatever `load_cohort` takes or returns.
        parameters: Model parameters to set, in the model's units.
        ports: The port map of a file that has its own names or units.
        library: Folders of Modelica libraries that the model uses.
        seed: The seed of a sampled cohort.

    Returns:
        The matrices, with names, units and the steady state. `to_control()` hands them to
        python-control.

    Examples:
        >>> linear = glucofmu.linearize("uva-padova", "adult#003", glucose_mg_dl=110)
        >>> linear.B.shape, linear.y0.round().tolist()
        ((13, 2), [110.0, 110.0])
    """
    given = _given(locals(), paths=["ports"])
    from cosim.design.linear import linearize

    return linearize(_take_patient(given), **given)


def to_casadi(
    model: PathOrText = "uva-padova",
    patient: str | None = None,
    *,
    inputs: Sequence[str] | str = ("insulin", "carbs"),
    outputs: Sequence[str] | str = ("plasmaGlucose", "interstitialGlucose"),
    free: Sequence[str] | str = (),
    at: Mapping[str, float] | None = None,
    cohort: PathOrText | Cohort | pd.DataFrame | None = None,
    parameters: Mapping[str, float] | None = None,
    ports: PathOrText | None = None,
    library: Folders = None,
    seed: int = 0,
) -> CasadiModel:
    """Return a patient's equations as a CasADi function. This needs the extra `[casadi]`.

    Args:
        model: A built-in model, or a Modelica or SBML file that lockstep can run.
        patient: A name, such as `"adult#003"`. By default the model as it is written.
        inputs: Ports of the model, in their standard units, or its own inputs.
        outputs: Any variables of the model.
        free: Parameters to keep as symbols. Each function then takes them as a last argument, `p`.
        at: The values of inputs that are not among `inputs`. Otherwise they rest.
        cohort: The cohort that holds the patient: whatever `load_cohort` takes or returns.
        parameters: Model parameters to set, in the model's units.
        ports: The port map of a file that has its own names or units.
        library: Folders of Modelica libraries that the model uses.
        seed: The seed of a sampled cohort.

    Returns:
        A `casadi.Function` from `(x, u)` to `(xdot, y)`, with time in minutes. It also has the
        names, the units, the start `x0` and the resting inputs `u0`. Its `step(minutes)` is the
        discrete-time model, which includes the events.

    Examples:
        >>> patient = glucofmu.to_casadi("hovorka")
        >>> x, y = patient.step(5)(patient.x0, patient.u0)
        >>> round(float(y[0]))
        120
    """
    given = _given(locals(), paths=["ports"])
    from cosim.design.symbolic import CasadiModel

    return CasadiModel(_take_patient(given), **given)


def _take_patient(given: dict[str, Any]) -> Patients:
    """Return the patient that `given` describes, and remove those keys from it."""
    from cosim.design.plant import one_patient
    from cosim.toolchain.libraries import searching

    keys = given.keys() & {"model", "patient", "cohort", "parameters", "ports", "seed"}
    with searching(given.pop("library", None)):
        return one_patient(**{key: given.pop(key) for key in keys})


def load_policy(policy: PathOrText) -> Policy:
    """Return a trained policy, which needs no torch to run.

    Args:
        policy: A shipped policy's name, or a `.safetensors` file that `train` wrote.

    Returns:
        Its weights and `description`. Its `controller()` is one that `run` takes.

    Examples:
        >>> controller = glucofmu.load_policy("ppo-general").controller()
        >>> len(glucofmu.run(controllers=controller, cohort="adults", days=1).outcomes)
        10
    """
    from pycontrol.learning import policy as policies

    return policies.load_policy(policy)


def _given(arguments: Table, paths: Sequence[str] = ()) -> dict[str, Any]:
    """Return the arguments that are not None, with those named in `paths` as paths."""
    return {
        name: Path(value).expanduser() if name in paths else value
        for name, value in arguments.items()
        if value is not None
    }
