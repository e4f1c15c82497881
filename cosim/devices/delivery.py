"""Turns requested doses into what pumps and pens really give."""

import math
from collections.abc import Callable

import numpy as np

from cosim import traces
from cosim.arrays import Floats, Integers, Mask, aligned_zeros
from cosim.devices.catalog import Pen, Pump
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import in_place, inlined
from cosim.kernels.vector_math import select
from cosim.models import interface
from cosim.scenarios.events import BLOCKED, CORRECTION, EMPTY, FLOW, LOST, NEW_SET
from cosim.snapshots import Stateful

BASAL, BOLUS, LONG_ACTING, GLUCAGON = range(4)  # The fields of a `Dose`.
REFUSED, NO_PUMP = 1 << 4, 1 << 5  # Flags, beside bit LONG_ACTING and bit GLUCAGON.
_GLUCAGON_LIMIT_UG = 3000.0  # The largest rescue dose that is sold.
_STEP, _LIMIT, _PUMP, _EVER_ASKED = range(4)  # Rows of the settings.
_HAS_PUMP, _PULSE, _RESERVOIR, _BY_MINUTE = range(4)
_RATE_U_H, _OWED_U, _USED_U, _FLOW, _DUE_U, _ROWS = range(6)  # Rows of the state.


class Delivery(Stateful):
    def __init__(self, pump: Pump | None, pen: Pen, long_acting_pen: Pen, slots: int) -> None:
        self._settings = np.zeros((4, 4))
        self._settings[_EVER_ASKED, :LONG_ACTING] = 1
        self._state, self._no_faults = aligned_zeros(_ROWS, slots), np.empty((0, slots))
        self.limits = self.use(pump, pen, long_acting_pen)

    def use(self, pump: Pump | None, pen: Pen, long_acting_pen: Pen) -> tuple[float, ...]:
        """Dose with these from now on, and return the most that they give of each kind of dose.

        Without a pump, boluses go through `pen`. Ask for a new `deliverer` afterwards.
        """
        basal = (pump.basal_step_u_h, pump.basal_limit_u_h) if pump else (0, 0)
        bolus = (pump.bolus_step_u, pump.bolus_limit_u) if pump else (pen.step_u, pen.limit_u)
        long_acting = (long_acting_pen.step_u, long_acting_pen.limit_u)
        steps, limits = zip(basal, bolus, long_acting, (0, _GLUCAGON_LIMIT_UG), strict=True)
        self._is_by_minute = bool(pump and (pump.pulse_u or pump.reservoir_u))
        details = (
            (True, pump.pulse_u, pump.reservoir_u or math.inf, self._is_by_minute)
            if pump
            else (0,) * 4
        )
        self._settings[:_EVER_ASKED] = steps, limits, details
        return limits

    def reset(self, slots: Integers) -> None:
        self._state[:, slots] = 0

    def screener(self, request: Floats, active: Mask) -> Callable[[], int]:
        """The call returns flags for what the active slots ask: optional doses, or a bad one."""
        return bound(_screen, self._settings, request, active)

    def deliverer(
        self, request: Floats, active: Mask, faults: Floats | None, inputs: Floats, sample: Floats
    ) -> Call:
        """The call writes a screened request's doses to `inputs`, and their totals to `sample`."""
        levels = self._no_faults if faults is None and self._is_by_minute else faults
        return bound(_deliver, self._settings, self._state, request, active, levels, inputs, sample)


@inlined
def quantise(request: float, step: float, limit: float) -> float:
    """Halves go up, but never past the limit."""
    most = step * np.floor(limit / step + 1e-9)
    rounded = step * np.floor(request * (1 / step) + (0.5 + 1e-9))
    wanted, most = select(step > 0, rounded, request), select(step > 0, most, limit)
    return select(wanted < most, wanted, most)


@in_place
def _screen(settings: Floats, request: Floats, active: Mask) -> int:
    flags = 0
    for kind in range(len(request)):
        amounts, asked, refused = request[kind], 0, 0
        if kind == BOLUS or (kind == BASAL and settings[_PUMP, _HAS_PUMP]):
            for slot in range(len(active)):
                refused += 1 - ((amounts[slot] >= 0) & (amounts[slot] < math.inf))
        else:
            for slot in range(len(active)):
                refused += amounts[slot] != 0
        if not refused:  # The usual case, which needs no look at who is active.
            continue
        refused = 0
        for slot in range(len(active)):
            amount = select(active[slot], amounts[slot], 0.0)
            asked += amount > 0
            refused += 1 - ((amount >= 0) & (amount < math.inf))
        settings[_EVER_ASKED, kind] = 1.0
        flags |= (asked > 0 and kind >= LONG_ACTING) << kind | (refused > 0) * REFUSED
        flags |= (asked > 0 and kind == BASAL and not settings[_PUMP, _HAS_PUMP]) * NO_PUMP
    return flags


@inlined
def _flow(blocked: float, change: float) -> float:
    return select((blocked > 0) | (change < -1), 0.0, 1 + change)


@inlined
def _lose_at_site(state: Floats, levels: Floats, inputs: Floats, sample: Floats) -> None:
    """Do what `_pump_one` does, to the last bit, where only the flow is at fault. It vectorises."""
    minutes, slots = inputs.shape[1:]
    rate_u_h, basal_u, bolus_u = state[_RATE_U_H], sample[traces.KNOWN_BASAL], sample[traces.BOLUS]
    flow, due_u = state[_FLOW], state[_DUE_U]
    for slot in range(slots):
        flow[slot] = _flow(levels[BLOCKED, slot], levels[FLOW, slot])
    for slot in range(slots):
        rate_u_h[slot], basal_u[slot] = basal_u[slot] * 60 / minutes, 0.0
        due_u[slot] = rate_u_h[slot] / 60
    for offset in range(minutes):
        insulin, bolus_share = inputs[interface.INSULIN, offset], 1.0 * (offset == 0)
        for slot in range(slots):
            basal_u[slot] += due_u[slot]
            insulin[slot] = flow[slot] * (due_u[slot] + bolus_u[slot] * bolus_share)
    for slot in range(slots):
        sample[traces.BASAL, slot] = flow[slot] * basal_u[slot]
    for slot in range(slots):
        bolus_u[slot] *= flow[slot]


@inlined
def _pump_one(
    slot: int, settings: Floats, state: Floats, levels: Floats, inputs: Floats, sample: Floats
) -> None:
    """Redo one slot's delivery minute by minute, with pulses, the reservoir and faults."""
    minutes, pulse_u = inputs.shape[1], settings[_PUMP, _PULSE]
    rate_u_h, bolus_u = sample[traces.BASAL, slot] * 60 / minutes, sample[traces.BOLUS, slot]
    if len(levels) and levels[NEW_SET, slot] > 0:
        state[_USED_U, slot] = 0.0
    left_u, flow = settings[_PUMP, _RESERVOIR] - state[_USED_U, slot], 1.0
    if len(levels):
        if levels[LOST, slot] > 0:
            rate_u_h, bolus_u = state[_RATE_U_H, slot], sample[traces.CORRECTION, slot]
        if levels[EMPTY, slot] > 0:
            left_u = 0.0
        flow = _flow(levels[BLOCKED, slot], levels[FLOW, slot])
    state[_RATE_U_H, slot] = rate_u_h
    bolus_u, basal_u = min(bolus_u, max(left_u, 0.0)), 0.0
    sample[traces.CORRECTION, slot] = min(sample[traces.CORRECTION, slot], bolus_u)
    for offset in range(minutes):
        due_u = rate_u_h / 60
        if pulse_u > 0:
            state[_OWED_U, slot] += due_u
            due_u = pulse_u * np.floor(state[_OWED_U, slot] / pulse_u + 1e-9)
            state[_OWED_U, slot] -= due_u
        due_u = max(min(due_u, left_u - bolus_u - basal_u), 0.0)
        basal_u += due_u
        inputs[interface.INSULIN, offset, slot] = flow * (due_u + bolus_u * (offset == 0))
    state[_USED_U, slot] += basal_u + bolus_u
    sample[traces.KNOWN_BASAL, slot], sample[traces.BASAL, slot] = basal_u, flow * basal_u
    sample[traces.KNOWN_BOLUS, slot], sample[traces.BOLUS, slot] = bolus_u, flow * bolus_u


@inlined
def _pump(
    settings: Floats, state: Floats, active: Mask, levels: Floats, inputs: Floats, sample: Floats
) -> None:
    if not settings[_PUMP, _HAS_PUMP]:
        return
    interrupted = 0
    for slot in range(len(active) if len(levels) else 0):
        interrupted += (levels[LOST, slot] > 0) | (levels[EMPTY, slot] > 0)
    if not (settings[_PUMP, _BY_MINUTE] or interrupted):
        _lose_at_site(state, levels, inputs, sample)
        return
    for slot in range(len(active)):
        if active[slot]:
            _pump_one(slot, settings, state, levels, inputs, sample)


@in_place
def _deliver(
    settings: Floats,
    state: Floats,
    request: Floats,
    active: Mask,
    levels: Floats | None,
    inputs: Floats,
    sample: Floats,
) -> None:
    """Without `levels`, numba leaves out the code for faults, pulses and the reservoir."""
    minutes, slots = inputs.shape[1:]
    limited = sample[traces.LIMITED]
    for slot in range(slots):
        limited[slot] = 0.0
    for kind in range(len(request)):
        step, limit, over = settings[_STEP, kind], settings[_LIMIT, kind], 0
        asked, given = sample[traces.REQUESTED_BASAL + kind], sample[traces.BASAL + kind]
        if not settings[_EVER_ASKED, kind]:  # Most runs never give the optional doses.
            for slot in range(slots):
                given[slot] = 0.0
            continue
        for slot in range(slots):
            asked[slot] = amount = select(active[slot], request[kind, slot], 0.0)
            given[slot] = quantise(amount, step, limit)
            over += amount > limit
        for slot in range(slots if over else 0):
            limited[slot] += asked[slot] > limit
    basal, bolus, insulin = sample[traces.BASAL], sample[traces.BOLUS], inputs[interface.INSULIN]
    if levels is not None:
        for slot in range(slots if len(levels) else 0):  # A person's own dose, on the same device.
            by_hand_u = select(active[slot], levels[CORRECTION, slot], 0.0)
            by_hand_u = quantise(by_hand_u, settings[_STEP, BOLUS], settings[_LIMIT, BOLUS])
            sample[traces.CORRECTION, slot] = by_hand_u
            bolus[slot] += by_hand_u
    for offset in range(minutes):
        bolus_share = 1.0 * (offset == 0)
        for slot in range(slots):
            insulin[offset, slot] = basal[slot] * (1 / 60) + bolus_share * bolus[slot]
    for kind, port in ((LONG_ACTING, interface.LONG_ACTING), (GLUCAGON, interface.GLUCAGON)):
        for slot in range(slots if settings[_EVER_ASKED, kind] else 0):
            inputs[port, 0, slot] = sample[traces.BASAL + kind, slot]
    asked_basal, asked_bolus = sample[traces.REQUESTED_BASAL], sample[traces.REQUESTED_BASAL + 1]
    for slot in range(slots):
        sample[traces.REQUESTED, slot] = asked_basal[slot] * (minutes / 60) + asked_bolus[slot]
    for slot in range(slots):
        asked_basal[slot] *= minutes / 60
    for slot in range(slots):
        sample[traces.KNOWN_BASAL, slot] = basal[slot] = basal[slot] * (minutes / 60)
        sample[traces.KNOWN_BOLUS, slot] = bolus[slot]
    if levels is not None:
        _pump(settings, state, active, levels, inputs, sample)
