"""Cures for the runtime that OpenModelica links into its FMUs, applied through its symbols."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cosim.fmu.archive import open_archive
from cosim.fmu.description import Fmu

_SYMBOLS = ("mmc_thread_data_key", "memory_pools", "omc_util_get_pool_state")
_Key = ctypes.c_ulong if sys.platform == "darwin" else ctypes.c_uint
_CONDITIONS = re.compile(r"zeroCrossingDescription\(.*?res\[\] = \{(.*?)\};", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_$][\w.$]*")
_PARENT = ctypes.create_string_buffer(4096)


def is_from_openmodelica(fmu: Fmu) -> bool:
    return fmu.tool.startswith("OpenModelica")


def steps_by_euler(fmu: Fmu) -> bool:
    """Whether `doStep` is one Euler step, as it is unless the export asked for a solver."""
    has_flags = any(name.endswith("_flags.json") for name in fmu.files)
    return is_from_openmodelica(fmu) and fmu.n_states > 0 and not has_flags


def misses_events(fmu: Fmu) -> bool:
    """Whether `doStep` would see an event late: it checks conditions only at its two ends.

    That is exact for conditions on inputs and parameters alone, which the FMU's sources list.
    """
    if not is_from_openmodelica(fmu) or not fmu.n_indicators:
        return False
    with open_archive(fmu.path) as archive:
        source = b"".join(archive.read(n) for n in archive.namelist() if n.endswith("_05evt.c"))
    conditions = _CONDITIONS.search(source.decode(errors="replace"))
    steady = {"and", "or", "not", *fmu.with_causality("input", "parameter", "calculatedParameter")}
    return not conditions or not set(_NAME.findall(conditions[1])) <= steady


class _PoolState(ctypes.Structure):
    _fields_ = (("block", ctypes.c_void_p), ("used", ctypes.c_size_t))


class Runtime:
    """The surroundings of calls into one shared library. Most libraries need none."""

    @contextmanager
    def instantiating(self) -> Iterator[None]:
        yield

    @contextmanager
    def freeing(self) -> Iterator[None]:
        yield

    def mark_memory(self) -> object:
        """Return what `release_memory` needs to drop the temporaries made from now on."""

    def release_memory(self, mark: object) -> None:
        pass


class _OpenModelicaRuntime(Runtime):
    def __init__(self, binary: ctypes.CDLL) -> None:
        self._key = _Key.in_dll(binary, "mmc_thread_data_key")
        self._pools = ctypes.c_void_p.in_dll(binary, "memory_pools")
        self._mark = binary.omc_util_get_pool_state
        self._mark.restype = _PoolState
        self._release = binary.omc_util_restore_pool_state
        self._instances = 0

    @contextmanager
    def instantiating(self) -> Iterator[None]:
        # Each instantiation takes one of the process's 1,024 thread keys and never returns it.
        # So the new key is deleted at once, and all libraries share one.
        c, shared = _shared_key()
        self._key.value = shared.value
        # An instance puts its own data under the key during a call only if it found a parent's.
        c.pthread_setspecific(shared, _PARENT)
        try:
            yield
            self._instances += 1
        finally:
            if self._key.value != shared.value:
                c.pthread_key_delete(self._key)
                self._key.value = shared.value

    @contextmanager
    def freeing(self) -> Iterator[None]:
        # Freeing any instance frees the pool that holds the strings of all. Hide it until the last.
        self._instances -= 1
        pools = self._pools.value
        if self._instances:
            self._pools.value = None
        try:
            yield
        finally:
            if self._instances:
                self._pools.value = pools

    # Array temporaries pile up in the pool at each step, by kilobytes.
    def mark_memory(self) -> object:
        return self._mark()

    def release_memory(self, mark: object) -> None:
        self._release(mark)


@cache
def _shared_key() -> tuple[ctypes.CDLL, "ctypes.c_uint | ctypes.c_ulong"]:
    c, key = ctypes.CDLL(None), _Key()
    c.pthread_key_create(ctypes.byref(key), None)
    return c, key


def runtime_of(binary: ctypes.CDLL) -> Runtime:
    if sys.platform != "win32" and all(hasattr(binary, symbol) for symbol in _SYMBOLS):
        return _OpenModelicaRuntime(binary)
    return Runtime()
