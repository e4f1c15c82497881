"""The ways in which OpenModelica's FMUs crash, leak, print or accept nonsense."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cosim.actions.inspection import inspect_model
from cosim.actions.system_run import run_system
from cosim.engines.choice import open_engine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.errors import InputError, SimulationError
from cosim.fmu.description import read_fmu
from cosim.fmu.library import Library, choose_interface
from cosim.models.catalog import load_model
from cosim.models.interface import CARBS, INSULIN
from tests.cosim.engines.fmu.heap import heap_mb
from tests.cosim.fmu.strict import CS, ME, write_map
from tests.cosim.systems.wiring import component, write_ssd

HERE = Path(__file__).parent
ONE = np.ones(1, dtype=bool)

each_library = pytest.mark.parametrize("library", ["fmpy", "pyfmi"])


def single(model, library="fmpy", **parameters):
    columns = {name: np.array([value], dtype=float) for name, value in parameters.items()}
    engine = open_engine(library, Patients(model, ("ann",), columns))
    engine.reset(ONE)
    return closing(engine)


def eat(engine, g_min=1.0, steps=12):
    inputs = inputs_at_rest(5, 1)
    inputs[CARBS] = g_min
    for _ in range(steps):
        engine.advance(inputs, ONE)
    return engine.glucose_mg_dl[0, 0]


@pytest.fixture(scope="module")
def awkward():
    return load_model(HERE / "awkward.mo")


@pytest.mark.parametrize(("library", "cohort"), [("fmpy", 3000), ("pyfmi", 1100)])
def test_long_use_keeps_memory_handles_and_files_flat(library, cohort, tmp_path):
    for model in ("uva-padova", "bergman"):
        load_model(model).binary.ensure()
    run = subprocess.run(
        [sys.executable, "-m", "tests.cosim.engines.fmu.endurance", library, str(cohort)],
        env=os.environ
        | {"TMPDIR": str(tmp_path), "PYTHONMALLOC": "malloc", "PYTHONPATH": str(HERE.parents[3])},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stderr) == (0, "")
    for name, grown in json.loads(run.stdout).items():
        assert grown["mb"] < 1, name  # Losing one instance in fifty would be more.
        assert grown["handles"] == 0, name
    assert not list(tmp_path.iterdir())


def test_array_temporaries_do_not_pile_up(awkward):
    with single(awkward) as engine:
        eat(engine)
        before = heap_mb()
        for meal in range(10_000):
            eat(engine, meal % 2, steps=1)
        assert heap_mb() - before < 0.8  # Unpatched, each step costs 0.5 kB or more.


@each_library
def test_an_assert_is_quoted_and_a_reset_clears_it(awkward, library, capfd):
    with single(awkward, library, ceiling=110) as engine:
        with pytest.raises(SimulationError, match=r"patient 'ann' after minute 10.*too sweet"):
            eat(engine)
        with pytest.raises(SimulationError, match="needs a reset"):
            eat(engine, 0.0)
        engine.reset(ONE)
        assert eat(engine, 0.1) == pytest.approx(100 + 5 * (1 - np.exp(-60 / 50)), abs=0.01)
    with pytest.raises(InputError, match=r"patient 'ann'.*no steady state above 300"):
        single(awkward, library, fastingGlucose=350)
    assert capfd.readouterr() == ("", "")


@each_library
def test_a_nan_input_never_reaches_the_fmu(awkward, library):
    with single(awkward, library) as engine:
        inputs = inputs_at_rest(5, 1)
        inputs[INSULIN, 3] = np.nan
        with pytest.raises(SimulationError, match="not finite"):
            engine.advance(inputs, ONE)


@each_library
def test_a_closed_engine_refuses_calls(awkward, library):
    with single(awkward, library) as engine:
        pass
    for call in (lambda: engine.read("G"), lambda: engine.reset(ONE), lambda: eat(engine)):
        with pytest.raises(SimulationError, match="closed"):
            call()


def test_threads_that_open_step_and_close_equal_a_serial_run(awkward):
    def run(g_min):
        with single(awkward) as engine:
            return eat(engine, g_min, 100)

    rates = np.linspace(0, 2, 24)
    serial = list(map(run, rates))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run, rates)), serial)


def test_emptying_the_cache_does_not_change_the_solver(awkward, tmp_path, monkeypatch):
    fmu = awkward.binary.ensure()
    monkeypatch.setenv("GLUCOFMU_CACHE", str(tmp_path))
    with single(load_model(fmu)) as engine:
        before = eat(engine)
        shutil.rmtree(Library(read_fmu(fmu)).unpack())
        engine.reset(ONE)
        assert eat(engine) == before


@each_library
def test_a_state_event_is_located_within_a_step(library):
    with single(load_model(HERE / "threshold.mo"), library) as engine:
        assert eat(engine, 0.0) == pytest.approx(107.5, abs=1e-3)


@each_library
def test_a_delay_remembers_what_happened_within_a_step(library):
    with single(load_model(HERE / "delayed.mo"), library) as engine:
        # From the ends of 5-minute steps alone, it would be 5 mg/dL off.
        assert eat(engine, 0.0, steps=2) == pytest.approx(100 + 50 * np.exp(-2 / 4), abs=0.05)


def test_conditions_on_inputs_alone_keep_the_fast_interface():
    fmu = read_fmu(load_model("uva-padova").binary.ensure())
    assert (fmu.n_indicators > 0, choose_interface(fmu)) == (True, CS)


@pytest.mark.parametrize("interface", [None, CS])
def test_an_export_that_steps_by_euler_is_still_accurate(awkward, tmp_path, interface):
    with (
        zipfile.ZipFile(awkward.binary.ensure()) as whole,
        zipfile.ZipFile(tmp_path / "euler.fmu", "w") as euler,
    ):
        for entry in whole.infolist():
            if not entry.filename.endswith("_flags.json"):
                euler.writestr(entry, whole.read(entry))
    assert choose_interface(read_fmu(tmp_path / "euler.fmu")) == ME
    ports = interface and write_map(tmp_path, f'interface = "{interface}"')
    with single(load_model(tmp_path / "euler.fmu", ports)) as engine:
        # One Euler step for each 5 minutes would be 0.9 mg/dL off.
        assert_allclose(eat(engine), 100 + 50 * (1 - np.exp(-60 / 50)), rtol=0, atol=0.02)


@pytest.mark.parametrize("library", ["lockstep", "fmpy", "pyfmi"])
def test_a_model_initialises_with_the_start_values_of_its_inputs(library):
    with single(load_model(f"{HERE}/starts.mo:Steady"), library) as engine:
        assert engine.glucose_mg_dl[0, 0] == pytest.approx(1.24 / (0.002 + 0.5 / 60))
        eat(engine, 0.0)  # After the start, inputs that nothing drives are at rest.
        assert engine.read("X")[0] == pytest.approx(0.5 / 60 / np.e, rel=1e-3)


def test_inspect_lists_the_array_ports_of_a_modelica_model():
    assert "drugs[2]" in str(inspect_model(f"{HERE}/starts.mo:Steady"))


@each_library
@pytest.mark.parametrize(("interface", "minute"), [(None, "12.5"), (CS, "15")])
def test_terminate_gives_the_minute_and_the_models_reason(library, interface, minute, tmp_path):
    model = load_model(f"{HERE}/starts.mo:Dies")
    if interface:
        model = load_model(model.binary.ensure(), write_map(tmp_path, f'interface = "{CS}"'))
    with single(model, library) as engine:
        with pytest.raises(SimulationError, match=rf"'ann'.*100% severe low \(at minute {minute}"):
            eat(engine, 0.0)
        engine.reset(ONE)
        assert eat(engine) == pytest.approx(42.5)


@pytest.mark.parametrize("implementation", ["ModelExchange", "CoSimulation"])
def test_a_system_that_ends_itself_keeps_its_rows(tmp_path, implementation):
    fmu = load_model(f"{HERE}/starts.mo:Dies").binary.ensure()
    ssd = write_ssd(tmp_path, [component("ann", fmu, "", f'implementation="{implementation}"')])
    run = run_system(ssd, out=tmp_path / "out").simulation
    assert_allclose(run.signals["ann.plasmaGlucose"], 42.5 - np.arange(13), atol=1e-4)
    assert "severe low" in run.plan.system.notes[-1]
