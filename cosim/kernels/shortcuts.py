"""Spares numba work whose result nothing uses. This needs its private API."""

# mypy: allow-untyped-calls

from types import SimpleNamespace
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys


class Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Machine code needs only the runtime. numba would load its whole compiler, and SciPy."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """numba would build a pipeline of passes even for each function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _InnerLibrary(_Library):
    """It is only ever linked into its callers, so it needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class Outer(Compiler):
    """Compiles a function that Python calls."""

    library_class = _Library

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = self.library_class(codegen, function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class Inner(Outer):
    """Compiles a function that only compiled functions call."""

    library_class = _InnerLibrary
