import math
import subprocess
import sys
import zipfile

import pytest
from fmpy import read_model_description, simulate_fmu
from fmpy.validation import validate_fmu

from cosim.errors import InputError, ToolchainError
from cosim.toolchain.build import CachedFmu, build_class
from cosim.toolchain.source import Source
from cosim.toolchain.translate import find_class, source_digest

PACKAGE = """package Plant
  partial model Base
    output Real x(start=1, fixed=true);
  end Base;
  model Loop "x' = -y, where y^3 + y = x^3 + x, so y = x"
    extends Base;
    Real y(start=0.5);
  equation
    y^3 + y = x^3 + x;
    der(x) = -y;
    annotation (experiment(Tolerance=1e-8));
  end Loop;
  model Still
    extends Base;
  equation
    der(x) = 0;
  end Still;
end Plant;
"""


@pytest.fixture
def plant(tmp_path):
    (tmp_path / "plant.mo").write_text(PACKAGE)
    return tmp_path / "plant.mo"


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("kind", ["CoSimulation", "ModelExchange"])
def test_an_fmu_follows_the_closed_form_over_a_step_at_which_euler_would_diverge(decay, kind):
    fmu = str(build_class(file=decay))
    run = simulate_fmu(
        fmu, fmi_type=kind, stop_time=3, output_interval=1.5, relative_tolerance=1e-8
    )
    assert run["x"][-1] == pytest.approx(math.exp(-6), abs=1e-6)


def test_an_fmu_is_valid_and_carries_its_notices(decay):
    fmu = build_class(file=decay)
    assert validate_fmu(str(fmu)) == []
    assert read_model_description(str(fmu)).fmiVersion == "2.0"
    assert b"SUNDIALS" in zipfile.ZipFile(fmu).read("documentation/licenses/license.txt")


def test_a_model_with_an_algebraic_loop_gets_a_runtime_that_solves_it(plant):
    run = simulate_fmu(str(build_class("Loop", plant)), stop_time=1)
    assert run["x"][-1] == pytest.approx(math.exp(-1), abs=1e-5)


def test_an_fmu_is_silent_and_outlives_the_process_limit_on_thread_keys(decay):
    child = python(
        "import sys, fmpy, fmpy.fmi2, shutil\n"
        "folder, about = fmpy.extract(sys.argv[1]), fmpy.read_model_description(sys.argv[1])\n"
        "def load():\n"
        "    return fmpy.fmi2.FMU2Slave(guid=about.guid, unzipDirectory=folder,\n"
        "                               modelIdentifier='Decay')\n"
        "for _ in range(1100):\n"
        "    fmu = load(); fmu.instantiate(); fmu.reset(); fmu.freeInstance()\n"
        "kept = load()\n"
        "for _ in range(1100):\n"
        "    kept.instantiate(); kept.fmi2FreeInstance(kept.component)\n"
        "shutil.rmtree(folder); print('alive')",
        build_class(file=decay),
    )
    assert child.communicate()[0] == "alive\n"


def test_processes_that_build_at_once_share_one_whole_fmu(decay, fresh_cache):
    code = (
        "import sys, pathlib; from cosim.toolchain.build import build_class\n"
        "path = build_class(file=pathlib.Path(sys.argv[1])); print(path, path.stat().st_ino)"
    )
    first, second = (child.communicate()[0] for child in [python(code, decay) for _ in range(2)])
    assert first == second
    (fmu,) = (fresh_cache / "fmus").iterdir()
    assert zipfile.ZipFile(fmu).testzip() is None


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("equation", "// A remark.\nequation", True),
        ("experiment(", 'Documentation(info="More."), experiment(', True),
        ("end Decay;", "end Decay;\nmodel Other end Other;", True),
        ("k = 2", "k = 3", False),
        ("-k*x", "-k*x*x", False),
        ("1e-8", "1e-7", False),
        ('"Rate"', '"Rate" annotation (Evaluate=true)', False),
    ],
)
def test_the_digest_changes_only_with_what_the_fmu_does(decay, old, new, same):
    before = source_digest(Source("Decay", decay))
    decay.write_text(decay.read_text().replace(old, new))
    assert (source_digest(Source("Decay", decay)) == before) == same


def test_a_file_edited_after_loading_is_not_built_under_its_old_digest(decay, fresh_cache):
    source = Source("Decay", decay)
    fmu = CachedFmu(source, source_digest(source))
    decay.write_text(decay.read_text().replace("k = 2", "k = 3"))
    with pytest.raises(ToolchainError, match="changed after it was loaded"):
        fmu.ensure()
    assert fmu.existing() is None


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("-k*x;", "-k*x +;", r"Decay\.mo:5:\d+: Error"),
        ("-k*x", "-kk*x", r"Decay\.mo:5:\d+: Error: Variable kk not found"),
        ("equation", "  Real spare;\nequation", "under-determined"),
        ("parameter Real", "parameter Organs.Time", "folder with --library"),
        (
            "equation",
            "GlucoFMU.Patients.Mvp p; equation p.insulin = 0; p.carbs = 0; p.exercise = 0;",
            r"write `p\(exercise=x\)`",
        ),
    ],
)
def test_compiler_errors_give_file_line_and_cause(decay, old, new, expected):
    decay.write_text(decay.read_text().replace(old, new))
    with pytest.raises(ToolchainError, match=expected):
        build_class(file=decay)


def test_a_file_of_several_models_asks_which(plant):
    with pytest.raises(InputError, match=r"Plant\.Loop, Plant\.Still"):
        find_class(plant)
    with pytest.raises(InputError, match=r"Did you mean 'Plant\.Still'"):
        find_class(plant, "Plant.Stil")


def test_a_package_is_read_from_its_folder(tmp_path, decay):
    folder = tmp_path / "Mine"
    folder.mkdir()
    (folder / "package.mo").write_text("package Mine end Mine;")
    (folder / "Decay.mo").write_text("within Mine;\n" + decay.read_text())
    assert find_class(folder).source.class_name == "Mine.Decay"


def test_a_files_name_stays_text(decay):
    odd = decay.with_name("é $(x) ';exit(3);'.mo")
    decay.rename(odd)
    assert find_class(odd).source == Source("Decay", odd)
    with pytest.raises(InputError, match="Rename"):
        find_class(odd.rename(odd.with_name('a"b.mo')))


@pytest.mark.parametrize("name", ["", "A);exit(3);(", "A B", "A..B", "1A"])
def test_only_a_plain_name_reaches_the_compiler_as_a_class(name):
    with pytest.raises(InputError, match="class name"):
        build_class(name)


def test_a_class_that_the_package_lacks_is_refused():
    with pytest.raises(ToolchainError, match=r"GlucoFMU\.Nothing:\nThere is no such class"):
        build_class("GlucoFMU.Nothing")
