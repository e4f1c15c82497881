import os
import subprocess
import sys
import tempfile

import numba
import pytest

from cosim.errors import InputError
from cosim.kernels.compiling import inlined
from cosim.paths import cache_dir, kernel_dir

FILES = {
    "__init__": "",
    "base": "OFFSET = 0.0",
    "constants": (
        "import numpy as np\nfrom package.base import OFFSET\n"
        "GAIN = 2.0\nTABLE = np.array([OFFSET])"
    ),
    "inner": "from cosim.kernels.compiling import inlined\n@inlined\ndef shift(x): return x + 1.0",
    "middle": (
        "from cosim.kernels.compiling import inlined\nfrom package import inner\n"
        "@inlined\ndef twice(x): return inner.shift(inner.shift(x))"
    ),
    "outer": (
        "from cosim.kernels.compiling import compiled\n"
        "from package.constants import GAIN, TABLE\nfrom package.middle import twice\n"
        "@compiled\ndef run(x): return GAIN * twice(x) + TABLE[0]"
    ),
}
SCRIPT = "from package.outer import run; print(run(0.0), len(run.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    (tmp_path / "package").mkdir()
    for name, text in FILES.items():
        (tmp_path / "package" / f"{name}.py").write_text(text)
    return tmp_path / "package"


def result_and_hits(package, script=SCRIPT):
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(command, cwd=package.parent, text=True).split()


def test_machine_code_is_reused_until_something_that_it_took_in_changes(package):
    assert [result_and_hits(package) for _ in range(2)] == [["4.0", "0"], ["4.0", "1"]]
    for name, old, new, expected in [
        ("inner", "1.0", "5.0", "20.0"),
        ("constants", "2.0", "3.0", "30.0"),
        ("base", "0.0", "7.0", "37.0"),  # It reaches the kernel only inside an imported array.
    ]:
        (package / f"{name}.py").write_text(FILES[name].replace(old, new))
        assert result_and_hits(package) == [expected, "0"]


def test_a_truncated_cache_file_is_rebuilt(package):
    result_and_hits(package)
    for pattern in ("*.nbi", "*.nbc"):
        (path,) = package.rglob(pattern)
        os.truncate(path, path.stat().st_size // 2)
        assert result_and_hits(package) == ["4.0", "0"]
    assert result_and_hits(package) == ["4.0", "1"]


@pytest.fixture
def no_home(tmp_path, monkeypatch):
    """A file stands where each folder should be, which stops even root from writing."""
    (tmp_path / "home").touch()
    (tmp_path / "temporary").mkdir()
    for name in ("GLUCOFMU_CACHE", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.mark.parametrize(
    ("chosen", "used"), [("", "temporary"), ("mine", "mine"), ("home/cache", "temporary")]
)
def test_a_read_only_install_and_home_still_compile(package, no_home, monkeypatch, chosen, used):
    (package / "__pycache__").touch()
    if chosen:
        monkeypatch.setenv("GLUCOFMU_CACHE", str(package.parent / chosen))
    assert result_and_hits(package) == ["4.0", "0"]
    assert len(list((package.parent / used).rglob("*.nbc"))) == 1


def test_a_temporary_cache_that_others_can_write_to_is_refused(no_home):
    cache_dir().chmod(0o777)
    with pytest.raises(InputError, match=r"not private.*GLUCOFMU_CACHE"):
        kernel_dir()


def test_loading_machine_code_leaves_numbas_compiler_unloaded(package):
    result_and_hits(package)
    script = f"{SCRIPT}; import sys; print('numba.np.linalg' in sys.modules)"
    assert result_and_hits(package, script) == ["4.0", "1", "False"]


def test_an_inner_function_is_compiled_once_for_all_its_constants():
    @inlined
    def scaled(x, factor):
        return x * factor

    assert numba.njit(lambda x: scaled(x, 2) + scaled(x, 3))(1.5) == 7.5
    assert len(scaled.signatures) == 1
