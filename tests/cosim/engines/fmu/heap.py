"""Memory in use. The resident size would not do: it jumps when Python rebuilds a table."""

import ctypes


class _Mallinfo2(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


_read = ctypes.CFUNCTYPE(_Mallinfo2)(("mallinfo2", ctypes.CDLL(None)))


def heap_mb():
    """Python's small objects count only with PYTHONMALLOC=malloc."""
    _, _, _, _, mapped, _, _, allocated, _, _ = _read().counts
    return (mapped + allocated) / 1e6
