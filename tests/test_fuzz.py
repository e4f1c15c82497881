"""A damaged copy of any file that users write ends in a result or in a clear error.

For a longer search, set FUZZ_EXAMPLES.
"""

import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cosim.cohorts.catalog import load_patients
from cosim.errors import GlucoFmuError
from cosim.files.settings import read_settings
from cosim.master.open_loop import read_schedule
from cosim.models.catalog import load_model
from cosim.records.load import read_record
from cosim.records.sampling import sample
from cosim.sbml.document import Document
from cosim.sbml.modelica import modelica_source
from cosim.sbml.port_map import read_sbml_map
from cosim.scenarios.catalog import load_scenario
from cosim.scenarios.events import event_table
from cosim.systems.ssd import read_system
from pycontrol.check.marks import load_marks
from pycontrol.check.scripts import SavedScripts
from pycontrol.learning.recipe import load_recipe
from pycontrol.trials.study import load_study
from tests.cosim.fmu import strict
from tests.cosim.records.test_exports import CLARITY, libre
from tests.cosim.records.test_makers import EXPORTS
from tests.cosim.sbml import test_sbml as sbml
from tests.cosim.systems import wiring

KEPT = Path(__file__).parent / "data" / "formats"
TOKEN = re.compile(r"[\w.:#-]+|\s+|.", re.DOTALL)
ODD = [
    *("", "0", "-1", "0.5", "1e308", "1e-320", "99999999999999999999", "nan", "inf", "true"),
    *('""', "[]", "{}", "[[1]]", "null", ",", ";", "\n", '"', "\0", "é", "=", "25:61", "07:00"),
    *("2024-02-30", "0001-01-01T00:00:00", "9999-12-31T23:59:59", "../x", "<", "{ a = 1 }"),
]
NIGHTSCOUT = (
    '[{"type": "sgv", "sgv": 120, "date": 1709535600000, "dateString": "2024-03-04T07:00:00Z"},'
    '{"type": "sgv", "sgv": "99", "date": 1709535900000},{"eventType": "Temp Basal", "rate": 1.5,'
    '"duration": 30, "carbs": 20, "insulin": 2, "created_at": "2024-03-04T07:01:00+01:00"}]'
)
SBML = sbml.sbml(rest=sbml.listed("Reactions", sbml.reaction("r", "G", "I", "log(2, G) / BW")))


def system_text(folder):
    parts = [
        wiring.component(name, "x.fmu", wiring.connectors(G="output mmol/L", meal="input"), k=0.4)
        for name in "ab"
    ]
    return wiring.write_ssd(folder, parts, [("a.G", "b.meal")]).read_text()


def cgm(path):
    return sample(read_record(path))


def translated(path):
    """The model and its map are damaged in turn, so each has the sound other beside it."""
    model, port_map = sbml.written(path.parent / "sound", SBML)
    model, port_map = (path, port_map) if path.suffix == ".xml" else (model, path)
    return modelica_source(document := Document(model), read_sbml_map(port_map, document))


def uva():
    return load_model("uva-padova")


# Each file's name, its sound text, and its reader.
FORMATS = {
    "scenario-v1.toml": (None, lambda path: event_table(load_scenario(path))),
    "study-v1.toml": (None, lambda path: load_study(path).setups()),
    "recipe-v1.toml": (None, load_recipe),
    "recipe-v2.toml": (None, load_recipe),
    "study-v2-arms.toml": (None, lambda path: load_study(path).setups()),
    "scenario-v2.toml": (None, lambda path: event_table(load_scenario(path))),
    "cohort-v2.csv": (None, lambda path: load_patients(uva(), path)),
    "model.xml": (SBML, translated),
    "map.toml": (sbml.MAP, translated),
    "marks-v1.toml": (None, load_marks),
    "scripts-v1.toml": (None, lambda path: read_settings(path, SavedScripts)),
    "cohort-v1.csv": (None, lambda path: load_patients(uva(), path)),
    "ports.toml": (strict.PORT_MAP, lambda path: load_model(path.with_name("x.fmu"), path)),
    "system.ssd": (system_text, read_system),
    "diary.csv": (
        "time,carbs_g,announced,bolus_u\n2024-03-14 07:30,45,no,2\n2024-03-15 12:00,60,,",
        lambda path: event_table(load_scenario(path)),
    ),
    "inputs.csv": (
        "minute,insulin_u_min,carbs_g_min,patient\n0,0.02,5,adult#001\n60,0,0,adult#001",
        lambda path: read_schedule(path, load_patients(uva())),
    ),
    "clarity.csv": (CLARITY, cgm),
    "libre.csv": ("\n".join(libre("14-03-2024 07:00", "14-03-2024 07:15")), cgm),
    "plain.csv": ("time;glucose;carbs\n2024-03-04 07:00;5,5;\n2024-03-04 07:05;6;40", cgm),
    "entries.json": (NIGHTSCOUT, cgm),
    "carelink.csv": (EXPORTS["CareLink"]["a.csv"], cgm),
    "tandem.csv": (EXPORTS["Tandem in sections"]["a.csv"], cgm),
    "tidepool.json": (EXPORTS["Tidepool"]["a.json"], cgm),
    "ohio.xml": (EXPORTS["OhioT1DM"]["a.xml"], cgm),
    "jaeb.txt": (EXPORTS["Jaeb"]["HDeviceCGM.txt"], cgm),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    strict.write_fmu(folder).rename(folder / "x.fmu")
    (folder / "sound").mkdir()
    return folder


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_is_read_or_refused(name, folder):
    text, read = FORMATS[name]
    text = text(folder) if callable(text) else text or (KEPT / name).read_text()
    (folder / name).write_text(text)
    read(folder / name)  # The sound file must be accepted, or little would be tested.
    tokens = TOKEN.findall(text)

    @settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", 30)),
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.dictionaries(st.integers(0, len(tokens) - 1), st.sampled_from(ODD + tokens), max_size=3)
    )
    def read_or_refused(changes):
        (folder / name).write_text("".join(changes.get(i, old) for i, old in enumerate(tokens)))
        try:
            read(folder / name)
        except GlucoFmuError as error:
            message = str(error)
        else:
            return
        assert len(message.split()) > 3

    read_or_refused()
