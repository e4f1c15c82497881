"""Imports the user's class from `file.py:Class` or `module:Class`.

A file gets the modules that lie beside it, and not another controller's. Two versions of a
controller often have helpers of the same names, but Python keeps one module for each name.
"""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from cosim.errors import InputError, suggest
from pycontrol.plugins.faults import blamed_on, users_modules
from pycontrol.plugins.simglucose import is_simglucose

_PLUGIN = "glucofmu_plugin_"
_imported_for_controllers: dict[str, bytes | None] = {}  # Each module's source at the time.


def import_module_of(source: str, folder: Path | None) -> ModuleType:
    with blamed_on(f"Cannot import '{source}'"):
        if folder is None:
            module = import_module(source)
        elif source.lower().endswith(".py"):
            with _without_edited_modules():
                module = _run_file(folder / Path(source).expanduser())
        else:
            search_also(folder.resolve())
            with _without_edited_modules():
                module = import_module(source)
    return module


def import_class(source: str, class_name: str, folder: Path | None) -> Any:
    """Return `class_name` from a file or module, or its only controller if the name is empty.

    Files and modules are also sought in `folder`, unless it is None.
    """
    module = import_module_of(source, folder)
    if class_name and hasattr(module, class_name):
        return getattr(module, class_name)
    candidates = [
        name
        for name, member in inspect.getmembers(module, inspect.isclass)
        if member.__module__ == module.__name__
        and (hasattr(member, "step") or is_simglucose(member))
    ]
    if not candidates:
        raise InputError(f"'{source}' defines no class with a `step` method.")
    if class_name:
        raise InputError(f"'{source}' has no '{class_name}'. {suggest(class_name, candidates)}")
    if len(candidates) > 1:
        raise InputError(f"Write '{source}:CLASS', with one of: {', '.join(candidates)}.")
    return getattr(module, candidates[0])


def import_afresh(module: ModuleType) -> ModuleType:
    """Return the module as another process would import it, and leave those in use as they are."""
    path, name = Path(str(module.__file__)).resolve(), module.__name__
    depth = name.count(".") + (path.stem == "__init__")
    own = {n: f for n, f in _source_files().items() if _is_under(f, n, path.parents[depth])}
    with blamed_on(f"Cannot import '{path}'"), _set_aside({*own, name} - {"__main__"}):
        return import_module(name) if depth else _run_file(path)


def _is_under(file: Path, name: str, folder: Path) -> bool:
    top = name.partition(".")[0]
    return file == folder / f"{top}.py" or file.is_relative_to(folder / top)


def _source_files() -> dict[str, Path]:
    return {name: file.resolve() for name, file in users_modules().items() if file.suffix == ".py"}


@contextmanager
def _set_aside(names: Iterable[str]) -> Iterator[None]:
    aside = {name: _forget(name) for name in names}
    try:
        yield
    finally:
        sys.modules.update(aside)
        for name, module in aside.items():
            package, _, child = name.rpartition(".")
            if package in sys.modules and package not in aside:  # A folder with no __init__.py.
                setattr(sys.modules[package], child, module)


def _forget(name: str) -> ModuleType:
    """Its bytecode goes too, as Python would miss an edit of the same size in the same second."""
    with suppress(KeyError, TypeError, OSError):
        Path(vars(sys.modules[name])["__cached__"]).unlink()
    return sys.modules.pop(name)


@contextmanager
def _without_edited_modules() -> Iterator[None]:
    """Python imports a module once, so a second run would get the helpers of the first.

    Those that came in with a controller are all read again once any is edited, as they may hold
    each other's values. The user's own imports stay theirs.
    """
    files = users_modules()
    ours = {name: text for name, text in _imported_for_controllers.items() if name in files}
    if any(_content(files[name]) != text for name, text in ours.items()):
        for name in ours:
            _forget(name)
            del files[name]
        _imported_for_controllers.clear()
    try:
        yield
    finally:
        for name, file in users_modules().items():
            if file != files.get(name) and file.suffix == ".py" and _is_importable(name):
                _imported_for_controllers[name] = _content(file)


def _is_importable(name: str) -> bool:
    return not name.startswith(("<", _PLUGIN))


def _content(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes()
    return None


def _run_file(path: Path) -> ModuleType:
    """Run the file as it is now, under a name that no other module or version of it has."""
    if not path.is_file():
        raise InputError(f"The controller file '{path}' does not exist.")
    path = path.resolve()
    source = path.read_bytes()
    name = _PLUGIN + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)))  # Tracebacks ask for a loader.
    module = sys.modules[name] = module_from_spec(spec)
    module.__file__ = str(path)
    code = ast.parse(source, path)
    with neighbours_first(path, code):
        exec(compile(code, path, "exec"), vars(module))
    return module


@contextmanager
def neighbours_first(path: Path, code: ast.Module) -> Iterator[None]:
    """While the file runs, its imports look beside it first, as those of a script do."""
    folder = path.parent
    _refuse_late_clash(path, code)
    for name in _late_imports(code):
        if name not in sys.modules and (folder / f"{name}.py").is_file():
            _imported_for_controllers[name] = _content(folder / f"{name}.py")
    for name, file in users_modules().items():
        top = name.partition(".")[0]
        if top != "__main__" and _holds(folder, top) and not _is_under(file, name, folder):
            # Under another key, a resumed trial still finds it among the sources to compare.
            sys.modules[f"<{file}>"] = sys.modules.pop(name)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        search_also(folder)


def search_also(folder: Path) -> None:
    # Last, so that a stray `random.py` there cannot replace a library's.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _refuse_late_clash(path: Path, code: ast.Module) -> None:
    """An import inside a function runs later, when it would find whichever module came last."""
    others = {file.parent for file in users_modules().values()} - {path.parent}
    others = {folder for folder in others if str(folder) in sys.path}
    for name in _late_imports(code):
        if _holds(path.parent, name) and (rivals := [f for f in others if _holds(f, name)]):
            raise InputError(
                f"{path} imports '{name}' inside a function, and {min(rivals)} has a module of "
                "that name too. Move the import to the top of the file, or rename one of the two."
            )


def _late_imports(code: ast.Module) -> Iterator[str]:
    functions = (node for node in ast.walk(code) if isinstance(node, ast.FunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _holds(folder: Path, name: str) -> bool:
    return name.isidentifier() and ((folder / f"{name}.py").is_file() or (folder / name).is_dir())
