"""CVODE, as FMPy ships it, for the continuous states of a Model Exchange FMU."""

from collections.abc import Callable
from ctypes import byref, c_double, c_void_p
from functools import cache
from typing import Any

from fmpy import sundials
from fmpy.sundials.libraries import sundials_cvode

from cosim.fmu.calls import DISCARD, CallError, Calls, Doubles

_MOST_STEPS = 200_000


class Solver(sundials.CVodeSolver):  # type: ignore[misc]
    """It starts afresh at each call, as it must after a jump, so all instances can share it."""

    def __init__(self, n_states: int, n_indicators: int, tolerance: float) -> None:
        def ones(values: Doubles, size: int) -> None:
            for index in range(size):
                values[index] = 1.0

        unused = dict.fromkeys(("set_x", "get_dx", "get_z", "set_time", "input"))
        super().__init__(
            nx=n_states,
            nz=n_indicators,
            get_x=ones,
            get_nominals=ones,
            startTime=0.0,
            relativeTolerance=tolerance,
            maxNumSteps=_MOST_STEPS,
            **unused,
        )
        self._raised: BaseException | None = None

    def integrate(self, calls: Calls, time: float, end: float) -> tuple[float, bool]:
        """Move the FMU to `end` or its first state event. Return the time and whether it is one."""
        self._calls, self._raised = calls, None
        if not self.discrete:  # FMPy then keeps one state of its own.
            calls.get_states(self.px, self.nx)
            calls.get_nominals(self.pabstol, self.nx)
            self.npabstol[:] = self.reltol * abs(self.npabstol)
        sundials.CVodeReInit(self.cvode_mem, time, self.x)
        sundials.CVodeSVtolerances(self.cvode_mem, self.reltol, self.abstol)
        sundials_cvode.CVodeSetStopTime(c_void_p(self.cvode_mem), c_double(end))
        reached = c_double()
        flag = sundials.CVode(self.cvode_mem, end, self.x, byref(reached), sundials.CV_NORMAL)
        if flag < 0:
            reason = self.error_info[-1].rstrip(".") if self.error_info else f"flag {flag}"
            raise self._raised or CallError(f"its equations could not be solved ({reason})")
        self._move(reached.value, self.px)
        return reached.value, flag == sundials.CV_ROOT_RETURN

    def _move(self, time: float, states: Doubles) -> None:
        self._calls.set_time(time)
        if not self.discrete:
            self._calls.set_states(states, self.nx)

    def _evaluate(
        self, get: Callable[[Doubles, int], None], time: float, states: Any, out: Any, size: int
    ) -> int:
        # An exception cannot cross CVODE's C frames, so it waits here until they have returned.
        try:
            self._move(time, sundials.NV_DATA_S(states))
            get(out, size)
        except BaseException as error:
            self._raised = error
            return 1 if isinstance(error, CallError) and error.status == DISCARD else -1
        return 0

    def f(self, time: float, states: Any, derivatives: Any, _: Any) -> int:
        out = sundials.NV_DATA_S(derivatives)
        if self.discrete:
            out[0] = 0.0
            return 0
        return self._evaluate(self._calls.get_derivatives, time, states, out, self.nx)

    def g(self, time: float, states: Any, indicators: Any, _: Any) -> int:
        return self._evaluate(self._calls.get_indicators, time, states, indicators, self.nz)


@cache
def shared_solver(n_states: int, n_indicators: int, tolerance: float) -> Solver:
    return Solver(n_states, n_indicators, tolerance)
