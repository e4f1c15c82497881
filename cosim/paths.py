"""Where sources, equations and build products live."""

import os
from pathlib import Path

from platformdirs import user_cache_path

_BUNDLED = Path(__file__).parent / "_bundled"  # Only a wheel has it.
IN_CHECKOUT = not _BUNDLED.is_dir()
_ROOT = Path(__file__).parents[1] if IN_CHECKOUT else _BUNDLED

MODELICA_DIR = _ROOT / "modelica"
EQUATIONS_DIR = _ROOT / "fmus"


def cache_dir() -> Path:
    """Return the folder for the compiler, built models and kernels. It is safe to delete."""
    return Path(os.environ.get("GLUCOFMU_CACHE") or user_cache_path("glucofmu")).absolute()
