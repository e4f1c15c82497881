"""Puts conda-forge's OpenModelica, a C compiler and the Standard Library in the cache."""

import asyncio
import shutil
import sys
from pathlib import Path

from cosim.errors import ToolchainError
from cosim.processes import Remote
from cosim.toolchain.compiler import (
    MSL_VERSION,
    OMC_VERSION,
    OWN_OMC,
    Compiler,
    cache_lock,
    chosen_compiler,
    installed_marker,
    managed_prefix,
    standard_library_dir,
)


def install_toolchain(*, force: bool = False) -> Compiler:
    """Make sure that there is a Modelica compiler, and return it.

    Nothing is downloaded if it is there already, unless `force` is set, or if `GLUCOFMU_OMC`
    names the user's own.
    """
    compiler = chosen_compiler()
    if not compiler.managed:
        return compiler
    if force or not compiler.installed:
        _install_compiler(force)
    if force or not standard_library_dir().is_dir():
        _install_standard_library(force)
    return compiler


def _install_compiler(force: bool) -> None:
    prefix = managed_prefix()
    if " " in str(prefix):
        raise ToolchainError(
            f"The C compiler does not work in {prefix}, which has a space in it. "
            "Set GLUCOFMU_CACHE to a folder without one."
        )
    with cache_lock(prefix.name):
        if force or not installed_marker().exists():
            # Packages record their own path, so they cannot be installed aside and then moved.
            installed_marker().unlink(missing_ok=True)
            shutil.rmtree(prefix, ignore_errors=True)
            prefix.parent.mkdir(exist_ok=True)
            _install_packages(prefix, f"omcompiler=={OMC_VERSION}")
            installed_marker().touch()


def _install_standard_library(force: bool) -> None:
    prefix = standard_library_dir().parents[1]
    with cache_lock(prefix.name):
        if force or not standard_library_dir().is_dir():
            aside = prefix.with_name(f"{prefix.name}.partial")
            for folder in (aside, prefix):
                shutil.rmtree(folder, ignore_errors=True)
            _install_packages(aside, f"omsl=={MSL_VERSION}")
            aside.rename(prefix)


def _solve_and_install(prefix: Path, package: str) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    packages = asyncio.run(rattler.solve(["conda-forge"], [package], virtual_packages=machine))
    asyncio.run(rattler.install(packages, target_prefix=prefix, show_progress=sys.stderr.isatty()))


def _install_packages(prefix: Path, package: str) -> None:
    try:
        # Rattler's threads cannot be stopped, and can crash a Python that is shutting down.
        Remote("The installer", _solve_and_install, prefix, package).kill()
    except Exception as error:  # Rattler's errors share no narrower base.
        raise ToolchainError(
            f"Could not install {package} from conda-forge: {error}\n"
            "Check the network and that 2 GB of disk are free, then run the command again. "
            f"Or install OpenModelica yourself and set {OWN_OMC} to the path of omc."
        ) from error
