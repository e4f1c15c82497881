import pytest

from cosim.equations.document import EquationsFile
from cosim.models.catalog import BUILT_IN, equations_path
from cosim.paths import EQUATIONS_DIR
from cosim.toolchain import refresh
from cosim.toolchain.source import Source
from cosim.toolchain.translate import translate


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_committed_equations_are_those_of_the_modelica_source(name):
    fresh = translate(Source(BUILT_IN[name].class_name))
    is_current = EquationsFile.read(equations_path(name)) == fresh
    assert is_current, "Run `python -m cosim.toolchain.refresh`."


def test_no_equations_are_left_over_from_another_model():
    assert {path.stem for path in EQUATIONS_DIR.glob("*.json")} == set(BUILT_IN)


def test_refresh_rewrites_a_stale_file_and_reports_an_unknown_name(tmp_path, monkeypatch, capsys):
    stale = tmp_path / "bergman.json"
    stale.write_text("{}")
    monkeypatch.setattr(refresh, "equations_path", lambda name: stale)
    assert refresh.main(["bergman", "bergmann"]) == 2
    assert EquationsFile.read(stale).class_name == BUILT_IN["bergman"].class_name
    printed = capsys.readouterr()
    assert printed.out == "bergman: rewritten\n"
    assert "Did you mean 'bergman'" in printed.err
