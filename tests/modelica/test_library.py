"""The Modelica library, as a Modelica tool sees it. One session of omc serves every test."""

import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glucofmu
from cosim.cohorts.start import start_values
from cosim.engines.protocol import Patients
from cosim.models.catalog import BUILT_IN, load_model
from cosim.models.interface import INPUTS
from cosim.toolchain.compiler import chosen_compiler
from cosim.toolchain.libraries import needed_files
from cosim.toolchain.source import library_file

HERE, LIBRARY = Path(__file__).parent, library_file().parent
EXAMPLES = (LIBRARY / "Examples" / "package.order").read_text().split()


class Class(NamedTuple):
    name: str
    kind: str
    partial: str
    description: str
    page: str
    checked: str
    messages: str


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder, compiler = tmp_path_factory.mktemp("library"), chosen_compiler()
    files = [library_file(), *needed_files(HERE / "Bench.mo"), HERE / "Bench.mo"]
    command = [compiler.omc, "--locale=C", HERE / "library.mos"]
    compiler.run(command, folder, {"FILES": "|".join(map(str, files))})
    return folder


@pytest.fixture(scope="module")
def classes(session):
    records = (session / "classes.txt").read_text().split("\v")[:-1]
    return [Class(*record.split("\f")) for record in records]


@pytest.fixture(scope="module")
def bench(session):
    assert (session / "bench.txt").read_text() == ""  # Not even a warning.
    table = pd.read_csv(session / "Bench_res.csv").drop_duplicates("time")
    return table.set_index((table.pop("time") / 60).round().astype(int).rename("minute"))


def test_every_file_loads_without_a_message_in_the_package_s_version(session, classes):
    files = {
        ".".join(path.relative_to(LIBRARY.parent).with_suffix("").parts).removesuffix(".package")
        for path in LIBRARY.rglob("*.mo")
    }
    assert files <= {each.name for each in classes}
    assert (session / "load.txt").read_text() == ""
    assert (session / "version.txt").read_text() == glucofmu.__version__


def test_every_model_and_block_is_balanced(classes):
    whole = [c for c in classes if c.kind in ("model", "block") and c.partial == "false"]
    assert len(whole) > len(BUILT_IN) + len(EXAMPLES)
    for each in whole:
        counts = re.search(r"(\d+) equation\(s\) and (\d+) variable", each.checked)
        assert counts, each
        assert counts[1] == counts[2], each
    assert [each for each in classes if each.messages] == []


def test_every_class_has_a_description_and_a_page_whose_links_work(classes):
    names = {f"modelica://{each.name}" for each in classes}
    for each in classes:
        assert each.description, each.name
        page = ElementTree.fromstring(each.page)
        assert "".join(page.itertext()).strip(), each.name
        assert {link.get("href") for link in page.iter("a")} <= names, each.name


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_gives_its_stored_result(example, bench, tmp_path):
    stop_s = re.search(r"StopTime=(\d+)", (LIBRARY / "Examples" / f"{example}.mo").read_text())[1]
    found = bench.loc[: int(stop_s) // 60, f"{example}.glucose"].rename("glucose")
    found.to_csv(new := tmp_path / f"{example}.csv", float_format="%.3f")
    stored = LIBRARY / "Resources" / "ReferenceResults" / new.name

    # A reading that rounds the other way moves a pump's step, and with it glucose by hundredths.
    assert_allclose(
        found,
        pd.read_csv(stored)["glucose"],
        atol=0.1,
        err_msg=f"If the change is meant, copy {new} to {stored}.",
    )


@pytest.mark.parametrize(
    ("instance", "model"), [("MealAndBolus", "uva-padova"), ("redeclared", "mvp")]
)
def test_a_wired_patient_is_the_one_that_lockstep_runs(instance, model, bench):
    basal_u_min = glucofmu.load_cohort("nominal", model=model).profile.basal_u_h[0] / 60
    doses = {
        "minute": [0, 45, 46, 60, 70, 1440],
        "insulin_u_min": [basal_u_min + bolus for bolus in (0, 5, 0, 0, 0, 0)],
        "carbs_g_min": [0, 0, 0, 5, 0, 0],
    }
    run = glucofmu.simulate(pd.DataFrame(doses), model, "nominal", engine="lockstep")

    assert_allclose(bench[f"{instance}.glucose"], run["plasma_glucose_mg_dl"], atol=0.05)


def test_optional_inputs_rest_add_up_or_multiply(bench):
    last = bench.iloc[-1]
    assert_allclose(last[["standard.protein", "standard.exercise", "standard.fat"]], [0, 0.3, 0.04])
    assert last["standard.sensitivity"] == pytest.approx(0.9 * 0.9)
    assert_allclose(bench["bound.plasmaGlucose"], 172, atol=1e-6)


@pytest.mark.parametrize("name", BUILT_IN)
def test_optional_inputs_stay_inputs_of_a_patient_that_runs_alone(name):
    assert load_model(name).ports.keys() >= INPUTS.keys()


def test_an_extension_s_own_start_outranks_the_rest_of_an_optional_input(tmp_path):
    (file := tmp_path / "Ill.mo").write_text("""
        model Ill
          extends GlucoFMU.Patients.Bergman(sensitivity(start=0.8));
          Real first;
        initial equation
          first = sensitivity;
        equation
          der(first) = 0;
        end Ill;""")

    assert start_values(Patients(load_model(file), ("ill",), {}), ["first"])["first"] == [0.8]
