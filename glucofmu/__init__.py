"""Simulated people with diabetes, for those who develop insulin-dosing algorithms.

`run` tries controllers on a cohort and returns a `Result`, and `check` searches for the ways in
which one does harm. Bad input raises a `GlucoFmuError`. For research only: not a medical device.
"""

import ast
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# The public names, one line each. Editors read these imports, and `__getattr__` carries one out
# when its name is first used. No submodule may share a name with one of them.
if TYPE_CHECKING:
    from cosim.cohorts.cohort import Profile as Profile
    from cosim.errors import GlucoFmuError as GlucoFmuError
    from cosim.errors import InputError as InputError
    from cosim.gym.decisions import Decisions as Decisions
    from cosim.gym.features import Seen as Seen
    from cosim.master.signals import Dose as Dose
    from cosim.master.signals import Observation as Observation
    from glucofmu.functions import benchmark as benchmark
    from glucofmu.functions import build as build
    from glucofmu.functions import check as check
    from glucofmu.functions import export as export
    from glucofmu.functions import fit as fit
    from glucofmu.functions import linearize as linearize
    from glucofmu.functions import load as load
    from glucofmu.functions import load_cohort as load_cohort
    from glucofmu.functions import load_policy as load_policy
    from glucofmu.functions import minari_dataset as minari_dataset
    from glucofmu.functions import read_record as read_record
    from glucofmu.functions import replay as replay
    from glucofmu.functions import report as report
    from glucofmu.functions import run as run
    from glucofmu.functions import run_system as run_system
    from glucofmu.functions import sb3_env as sb3_env
    from glucofmu.functions import simulate as simulate
    from glucofmu.functions import sweep as sweep
    from glucofmu.functions import to_casadi as to_casadi
    from glucofmu.functions import train as train
    from glucofmu.functions import validate as validate
    from pycontrol.catalog import catalog as catalog
    from pycontrol.export.slave import fmu_slave as fmu_slave  # Exported FMUs call this.
    from pycontrol.protocol import Controller as Controller
    from pycontrol.protocol import Needs as Needs
    from pycontrol.trials.result import Result as Result

_HOMES = {
    alias.asname: (node.module, alias.name)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
    if alias.asname
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any name.
    __all__ = sorted(_HOMES.keys() - {"fmu_slave"})

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            message = f"module 'glucofmu' has no attribute '{name}'"
            raise AttributeError(message, name=name, obj=sys.modules[__name__])
        module, attribute = _HOMES[name]
        globals()[name] = getattr(importlib.import_module(module), attribute)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__doc__", "__name__", "__version__"]
