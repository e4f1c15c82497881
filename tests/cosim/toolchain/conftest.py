import pytest

from cosim.paths import cache_dir

DECAY = """model Decay "First-order decay"
  parameter Real k = 2 "Rate";
  output Real x(start=1, fixed=true);
equation
  der(x) = -k*x;
  annotation (experiment(Tolerance=1e-8));
end Decay;
"""


@pytest.fixture
def decay(tmp_path):
    path = tmp_path / "Decay.mo"
    path.write_text(DECAY)
    return path


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache with no compiler in it."""
    monkeypatch.delenv("GLUCOFMU_OMC", raising=False)
    monkeypatch.setenv("GLUCOFMU_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    """A cache with the compiler and the compiled runtime, but no model."""
    fresh = tmp_path / "cache"
    fresh.mkdir()
    for name in ("toolchain", "runtimes"):
        (cache_dir() / name).mkdir(parents=True, exist_ok=True)
        (fresh / name).symlink_to(cache_dir() / name)
    monkeypatch.setenv("GLUCOFMU_CACHE", str(fresh))
    return fresh
