import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosim.errors import ToolchainError
from cosim.toolchain import install
from cosim.toolchain.build import build_class
from cosim.toolchain.compiler import (
    OMC_VERSION,
    chosen_compiler,
    managed_prefix,
    standard_library_dir,
)
from cosim.toolchain.install import install_toolchain


@pytest.fixture
def downloads(empty_cache, monkeypatch):
    """Stands in for conda-forge, and lists what each download found in the prefix."""
    found = []

    def download(prefix, package):
        if package.startswith("omsl"):
            (prefix / "lib" / "omlibrary").mkdir(parents=True)
            return
        found.append(sorted(path.name for path in prefix.glob("*")))
        time.sleep(0.05)
        (prefix / "bin").mkdir(parents=True)

    monkeypatch.setattr(install, "_install_packages", download)
    return found


@pytest.fixture
def rattler_that(empty_cache, tmp_path, monkeypatch):
    """Gives the installer's process a rattler whose `install` runs the given line."""

    def stand_in(line):
        (tmp_path / "rattler.py").write_text(
            "import os\n"
            "class VirtualPackage: detect = list\n"
            "async def solve(*_, **options): return []\n"
            f"async def install(_, target_prefix, show_progress): {line}\n"
        )
        monkeypatch.syspath_prepend(tmp_path)

    return stand_in


def test_the_installed_compiler_is_the_pinned_release():
    compiler = install_toolchain()
    assert not compiler.managed or OMC_VERSION in compiler.ask_version()


def test_installers_that_start_together_download_once(downloads):
    with ThreadPoolExecutor(3) as pool:
        compilers = list(pool.map(lambda _: install_toolchain(), range(3)))
    assert len(downloads) == 1
    assert all(compiler.installed for compiler in compilers)


def test_an_older_installation_gains_the_standard_library_alone(downloads):
    install_toolchain()
    standard_library_dir().rmdir()
    install_toolchain()
    assert standard_library_dir().is_dir()
    assert len(downloads) == 1


def test_force_installs_again(downloads):
    install_toolchain()
    install_toolchain(force=True)
    assert downloads == [[], []]


def test_an_interrupted_installation_is_never_used_and_starts_afresh(downloads):
    (managed_prefix() / "bin").mkdir(parents=True)
    (managed_prefix() / "bin" / "omc").touch()
    assert not chosen_compiler().installed
    assert install_toolchain().installed
    assert downloads == [[]]


@pytest.mark.parametrize(
    ("line", "cause"), [("raise RuntimeError('no route')", "no route"), ("os._exit(9)", "crashed")]
)
def test_a_failed_download_names_both_remedies(rattler_that, line, cause):
    rattler_that(line)
    with pytest.raises(ToolchainError, match=rf"(?s){cause}.*again.*GLUCOFMU_OMC"):
        install_toolchain()
    assert not chosen_compiler().installed


def test_a_missing_compiler_says_what_to_run(empty_cache, decay):
    with pytest.raises(ToolchainError, match="glucofmu toolchain install"):
        build_class(file=decay)


def test_a_users_own_omc_is_used_and_nothing_is_installed(tmp_path, downloads, monkeypatch):
    omc = tmp_path / "omc"
    omc.write_text("#!/bin/sh\necho OpenModelica 9.8.7\n")
    omc.chmod(0o755)
    monkeypatch.setenv("GLUCOFMU_OMC", str(omc))
    assert install_toolchain().version == "9.8.7"
    assert not downloads


def test_a_wrong_path_to_omc_names_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("GLUCOFMU_OMC", str(tmp_path / "nothing"))
    with pytest.raises(ToolchainError, match="GLUCOFMU_OMC"):
        chosen_compiler()


def test_a_cache_in_which_the_c_compiler_would_fail_is_refused(downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("GLUCOFMU_CACHE", str(tmp_path / "my cache"))
    with pytest.raises(ToolchainError, match="GLUCOFMU_CACHE"):
        install_toolchain()


def test_rattler_runs_in_a_process_that_ends_even_inside_a_notebooks_event_loop(rattler_that):
    async def cell():
        return install_toolchain()

    rattler_that("(target_prefix / str(os.getpid())).mkdir(parents=True)")
    assert asyncio.run(cell()).installed
    (installer,) = managed_prefix().glob("[0-9]*")
    with pytest.raises(ProcessLookupError):
        os.kill(int(installer.name), 0)
