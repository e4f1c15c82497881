"""How functions are compiled with numba, and when the machine code on disk is out of date."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np

from cosim.kernels import shortcuts
from cosim.paths import is_writable, kernel_dir

Function = TypeVar("Function", bound=Callable[..., Any])

# No flag lets the compiler reorder sums or assume that NaN is absent.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": shortcuts.Outer,
}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": shortcuts.Inner}


def inlined(function: Function) -> Function:
    """Compile a function into each of the compiled functions that call it."""
    return _inner(function, forceinline=True)


def called(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    return _inner(function)


def compiled(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    return _cached(function, **_OPTIONS)


def in_place(function: Function) -> Function:
    """As `compiled`, for a function that makes no array. With no references to count, it is called
    in half the time.
    """
    return _cached(function, _nrt=False, **_OPTIONS)


def is_on_disk(function: Callable[..., Any]) -> bool:
    """Say whether a `compiled` function has any machine code to load."""
    _enable_cache(function)
    return bool(_cache_files(function))


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = _njit(function, **options)
    load_or_compile = dispatcher.compile

    def compile_with_cache(signature: Any) -> Any:
        _enable_cache(dispatcher)
        try:
            return load_or_compile(signature)
        except numba.NumbaError:
            raise
        except Exception:  # Unpickling a damaged file can raise anything.
            for path in _cache_files(dispatcher):
                path.unlink(missing_ok=True)
            return load_or_compile(signature)

    dispatcher.compile = compile_with_cache
    return dispatcher


def _inner(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = _njit(function, **_INNER, **options)
    template = dispatcher.get_call_template
    # numba would compile it anew for each constant that it is called with.
    dispatcher.get_call_template = lambda types, named: template(
        tuple(map(numba.types.unliteral, types)), named
    )
    return dispatcher


def _njit(function: Callable[..., Any], **options: Any) -> Any:
    _file_digest(function.__code__.co_filename)  # Now, since the file may be edited later.
    return numba.njit(**options)(function)


def _cache_files(dispatcher: Any) -> list[Path]:
    folder = Path(dispatcher.stats.cache_path)
    return list(folder.glob(f"*.{dispatcher.py_func.__qualname__}-*.nb?"))


def _enable_cache(dispatcher: Any) -> None:
    """Wait with this until the first call, by when every constant is defined."""
    if dispatcher.stats.cache_path is not None:
        return
    function = dispatcher.py_func
    # numba watches only the function's own file, and names the cache after the function.
    sources = [*map(_file_digest, (__file__, shortcuts.__file__)), *_sources(function, [], set())]
    function.__qualname__ += f"_{hashlib.sha256(repr(sources).encode()).hexdigest()[:12]}"
    config: Any = numba.config
    chosen = config.CACHE_DIR
    if not is_writable(Path(chosen or Path(function.__code__.co_filename).parent / "__pycache__")):
        config.CACHE_DIR = os.fspath(kernel_dir())
    try:
        dispatcher._cache = shortcuts.Cache(function)  # type: ignore[no-untyped-call]
    finally:
        config.CACHE_DIR = chosen


def _sources(value: Any, names: list[str], seen: set[Any]) -> Iterator[str]:
    """Yield what goes into machine code: the source of each function reached, and each constant.

    `names` are those in the code that uses `value`, and so include the attributes that it reads.
    """
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, Number | str | bytes | Enum | np.generic | np.dtype | None):
        yield repr(value)
    elif isinstance(value, tuple):
        yield repr(getattr(value, "_fields", len(value)))
        for item in value:
            yield from _sources(item, names, seen)
    elif isinstance(value, ModuleType | type):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if (key := (value, *names)) not in seen and not _is_library(home):
            seen.add(key)
            yield from _sources(_named(vars(value), [*names, "_fields"]), names, seen)
    elif isinstance(function := inspect.unwrap(value), FunctionType) and function not in seen:
        seen.add(function)
        if not _is_library(function.__module__):
            yield _file_digest(function.__code__.co_filename) + function.__name__
            names = list(_names_in(function.__code__))
            cells = (cell.cell_contents for cell in function.__closure__ or ())
            used = (*_named(function.__globals__, names), *cells, function.__defaults__)
            yield from _sources(used, names, seen)


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in ("numpy", "numba", "llvmlite")


def _named(namespace: Any, names: list[str]) -> tuple[Any, ...]:
    return tuple(namespace[name] for name in names if name in namespace)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@cache
def _file_digest(file: str) -> str:
    path = Path(file)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else file
