import subprocess
import sys
from pathlib import Path

import pytest

from cosim.equations.cache import cached_system
from cosim.equations.document import EquationsFile, Loop, Variable
from cosim.equations.system import build_system
from cosim.models.catalog import equations_path
from cosim.paths import kernel_dir

# A nonlinear start, a comparison and an infinity: what no built-in patient has.
AWKWARD = EquationsFile(
    class_name="Awkward",
    variables={"x": Variable(role="state", start=1), "u": Variable(role="input")},
    regular={"$DER.x": "if x > 2.0 then min(u, 1e999) else -x"},
    loops=(Loop(unknowns=("x",), residuals=("x ^ 3.0 + x - 3.0",), at_start=True),),
)


@pytest.mark.parametrize("file", [AWKWARD, EquationsFile.read(equations_path("uva-padova"))])
def test_a_stored_system_has_the_same_trees_and_damage_is_mended(file, tmp_path, monkeypatch):
    monkeypatch.setenv("GLUCOFMU_CACHE", str(tmp_path))
    built = build_system(file)
    assert cached_system(file, {}) == built
    (stored,) = kernel_dir().glob("system_*.json")
    whole = stored.read_bytes()
    assert cached_system(file, {}) == built
    for damaged in (b"", whole[:100], b"[[], 3, 4]"):
        stored.write_bytes(damaged)
        assert cached_system(file, {}) == built
        assert stored.read_bytes() == whole
    assert cached_system(file, {"u": 1.0, "insulin": 1.0}).inputs != built.inputs


def test_a_second_start_does_not_load_the_parser():
    script = (
        "import sys; from cosim.models.catalog import load_model; "
        "from cosim.engines.lockstep.plan import equations_of; "
        "equations_of(load_model('bergman')); print('lark' in sys.modules)"
    )
    root = Path(__file__).parents[3]
    runs = [subprocess.check_output([sys.executable, "-c", script], cwd=root) for _ in range(2)]
    assert runs[1].strip() == b"False"
