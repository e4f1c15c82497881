"""Imports the user's class from `file.py:Class` or `module:Class`."""

import hashlib
import inspect
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from cosim.errors import GlucoFmuError, InputError, suggest
from pycontrol.plugins.faults import describe_exception

FILE_MODULE_PREFIX = "glucofmu_plugin_"


def import_class(source: str, class_name: str, folder: Path | None) -> Any:
    """Return `class_name` from a file or module, or its only controller if the name is empty.

    Files and modules are also sought in `folder`, unless it is None.
    """
    try:
        if folder is None:
            module = import_module(source)
        elif source.lower().endswith(".py"):
            module = _run_file(folder / Path(source).expanduser())
        else:
            _search_also(folder)
            module = import_module(source)
    except GlucoFmuError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import '{source}': {describe_exception(error)}") from error

    if class_name and hasattr(module, class_name):
        return getattr(module, class_name)
    candidates = [
        name
        for name, member in inspect.getmembers(module, inspect.isclass)
        if member.__module__ == module.__name__ and hasattr(member, "step")
    ]
    if not candidates:
        raise InputError(f"'{source}' defines no class with a `step` method.")
    if class_name:
        raise InputError(f"'{source}' has no '{class_name}'. {suggest(class_name, candidates)}")
    if len(candidates) > 1:
        raise InputError(f"Write '{source}:CLASS', with one of: {', '.join(candidates)}.")
    return getattr(module, candidates[0])


def _run_file(path: Path) -> ModuleType:
    """Run the file as it is now, under a name that no other module or version of it has."""
    if not path.is_file():
        raise InputError(f"The controller file '{path}' does not exist.")
    path = path.resolve()
    source = path.read_bytes()
    name = FILE_MODULE_PREFIX + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _search_also(path.parent)
    exec(compile(source, path, "exec"), vars(module))
    return module


def _search_also(folder: Path) -> None:
    # Last, so that a stray `random.py` there cannot replace a library's.
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
