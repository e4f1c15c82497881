"""The paths that users type: how one is told from a built-in name, and where it starts."""

import os
import re
from collections.abc import Callable
from contextlib import chdir
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

TABLES = (".csv", ".tsv", ".txt", ".xlsx")
SETTINGS = (".toml", ".json")
PACKAGES = (".fmu", ".ssp")  # Each holds all that it needs, so it can travel to a worker.
SYSTEMS = (".ssp", ".ssd")
SBML = (".xml", ".sbml")
WITH_PORT_MAP = (".fmu", *SYSTEMS, *SBML)
POLICY = ".safetensors"


# A file, alone or within "sample:200:FILE" or "FILE:Class".
_ENDINGS = "|".join(map(re.escape, (".mo", ".parquet", POLICY, *WITH_PORT_MAP, *TABLES, *SETTINGS)))
_FILE = re.compile(rf"(sample\s*:[^:]*:\s*)?(.+(?:{_ENDINGS}))(:[^:/\\]+)?", re.IGNORECASE)
# Free text, and controllers, whose loader finds their files.
_LEFT_AS_WRITTEN = {"title", "name", "description", "controller", "controllers", "references"}

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def absolute(path: Path | str) -> Path:
    """Fix a path when a command starts, since a controller may change the working folder."""
    return Path(path).expanduser().absolute()


def restores_working_folder(
    function: Callable[Arguments, Returned],
) -> Callable[Arguments, Returned]:
    """Undo a controller's `os.chdir` on return, so the caller's paths keep their meaning."""

    @wraps(function)
    def restoring(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        with chdir("."):
            return function(*arguments, **keywords)

    return restoring


def from_folder(folder: Path, value: Any) -> Any:
    """Return `value` with every relative file name in it made to start at `folder`."""
    if isinstance(value, dict):
        return {k: v if k in _LEFT_AS_WRITTEN else from_folder(folder, v) for k, v in value.items()}
    if isinstance(value, list):
        return [from_folder(folder, item) for item in value]
    if isinstance(value, str) and (match := _FILE.fullmatch(value.strip())):
        return f"{match[1] or ''}{folder / Path(match[2]).expanduser()}{match[3] or ''}"
    if isinstance(value, str) and os.path.isfile(folder / value / "package.mo"):  # noqa: PTH113
        return str(folder / value)
    return value
