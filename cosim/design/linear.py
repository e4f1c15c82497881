"""A patient as a linear system around a steady state, checked against the simulator."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import expm

from cosim.arrays import Floats, Mask
from cosim.design.plant import (
    DEFAULT_INPUTS,
    DEFAULT_OUTPUTS,
    GLUCOSE,
    Names,
    Plant,
    checked_signals,
    leaf_of,
    make_plant,
    with_clock_stopped,
)
from cosim.design.steady_state import Jacobian, Point, steady_state
from cosim.engines.lockstep.engine import LockstepEngine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.engines.variables import own_inputs, own_rests
from cosim.equations.expression import Node, evaluator, number, replace_nodes
from cosim.errors import InputError
from cosim.models.interface import INPUTS

# The check: a pulse that moves glucose by this much, followed for twelve hours.
_PULSE_MG_DL, _PULSE_STEPS, _STEP_MIN, _STEPS = 0.2, 2, 5, 144
_DOUBTFUL, _USELESS = 0.05, 0.75  # Misfits at which to warn, and to refuse.
_MEAL_G = 50.0


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearModel:
    """`dx/dt = A x + B u` and `y = C x + D u`, with time in minutes.

    `x`, `u` and `y` are deviations from the steady state `x0`, `u0` and `y0`.

    Attributes:
        A: Shape (states, states), per minute.
        B: Shape (states, inputs), per minute.
        C: Shape (outputs, states).
        D: Shape (outputs, inputs).
        states: The model's own names. `inputs` and `outputs` are likewise.
        state_units: One for each state. `input_units` and `output_units` are likewise.
        x0: The states at the steady state. `u0` and `y0` are likewise.
        misfit: For each input, the largest gap to the simulator over twelve hours after a small
            pulse, as a share of the peak response.

    Examples:
        >>> linear = glucofmu.linearize("bergman", inputs="insulin", outputs="plasmaGlucose")
        >>> linear.input_units, linear.output_units, linear.time_unit
        (('U/min',), ('mg/dL',), 'min')
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    state_units: tuple[str, ...]
    input_units: tuple[str, ...]
    output_units: tuple[str, ...]
    x0: Floats
    u0: Floats
    y0: Floats
    misfit: Mapping[str, float]
    time_unit: str = "min"

    def to_control(self) -> Any:
        """Return a `StateSpace` of python-control, which allows no dot in a signal's name."""
        try:
            import control
        except ImportError:
            raise InputError("This needs python-control: pip install control.") from None
        inputs, outputs = (
            [n.replace(".", "_") for n in each] for each in (self.inputs, self.outputs)
        )
        return control.ss(
            self.A, self.B, self.C, self.D, states=[*self.states], inputs=inputs, outputs=outputs
        )

    def __repr__(self) -> str:
        lines = [f"Linear model of {len(self.states)} states; time in minutes; deviations from:"]
        for label, level, unit in zip(self.inputs, self.u0, self.input_units, strict=True):
            lines.append(f"  in  {label} = {level:.4g} {unit} (misfit {self.misfit[label]:.1%})")
        for label, level, unit in zip(self.outputs, self.y0, self.output_units, strict=True):
            lines.append(f"  out {label} = {level:.5g} {unit}")
        return "\n".join(lines)


def linearize(
    patients: Patients,
    *,
    inputs: Names = DEFAULT_INPUTS,
    outputs: Names = DEFAULT_OUTPUTS,
    glucose_mg_dl: float | None = None,
    at: Mapping[str, float] = {},
    minute: float | None = None,
) -> LinearModel:
    inputs, outputs = checked_signals(patients.model, inputs, outputs)
    if glucose_mg_dl is not None and "insulin" in at:
        raise InputError("`glucose_mg_dl` sets the insulin. Leave it out, or take it out of `at`.")
    plant = with_clock_stopped(make_plant(patients, ["insulin", *inputs], outputs, at=at), minute)
    point = steady_state(plant, glucose_mg_dl)
    slopes, is_averaged = _with_mean_emptying(plant, point)

    states, leaves = list(slopes), [leaf_of(port) for port in inputs]
    seen = [plant.system.variables[output] for output in (*outputs, GLUCOSE)]
    whole = Jacobian([*slopes.values(), *seen], [*states, *leaves])(point)
    if not np.isfinite(whole).all():
        steep = [*states, *inputs][np.isfinite(whole).all(axis=0).argmin()]
        raise InputError(
            f"{patients.model.name} has no finite derivative by {steep} at this steady state, as "
            "of a root at 0. Move the steady state with `at` or `glucose_mg_dl`."
        )
    count = len(states)
    a, b, c, d = (block for rows in np.vsplit(whole, [count]) for block in np.hsplit(rows, [count]))
    misfit = _misfits(plant, point, inputs, seen, _pulse_responses(a, b, c, d))
    for port, share in misfit.items():
        _judge(plant, port, share, is_expected=is_averaged and port == "carbs")

    c, d = c[:-1], d[:-1]
    live = _reached(a, b) & _reached(a.T, c.T)
    kept = tuple(state for state, is_live in zip(states, live, strict=True) if is_live)
    return LinearModel(
        A=a[np.ix_(live, live)],
        B=b[live],
        C=c[:, live],
        D=d,
        states=kept,
        inputs=inputs,
        outputs=outputs,
        state_units=tuple(map(plant.unit, kept)),
        input_units=plant.port_units(inputs),
        output_units=plant.port_units(outputs),
        x0=np.array([point[state] for state in kept]),
        u0=np.array([point[leaf] for leaf in leaves]),
        y0=np.array(evaluator(seen[:-1])(point), dtype=float),
        misfit=misfit,
    )


def _with_mean_emptying(plant: Plant, point: Point) -> tuple[dict[str, Node], bool]:
    """Return the slopes, and whether the emptying of a `NonlinearGut` was made constant.

    That rate follows the share of the meal that is left, so an empty stomach has no derivative,
    and the smallest meal leaves as slowly as a large one. The constant keeps the mean time that
    food stays.
    """
    system, means = plant.system, {}
    for pool in system.slopes:
        gut = pool.removesuffix("Qs2")
        if f"{gut}kempt" in system.variables and f"{gut}Qs1" in system.slopes and not point[pool]:
            run = _simulate(plant, point, {"carbs": _MEAL_G / (_PULSE_STEPS * _STEP_MIN)})
            liquid, solid = run[pool][:, 1], run[f"{gut}Qs1"][:, 1]
            if liquid.any():
                emptied_g = _MEAL_G - liquid[-1] - solid[-1]
                mean = emptied_g / np.trapezoid([0, *liquid], dx=_STEP_MIN)
                means[system.variables[f"{gut}kempt"]] = number(mean)
    return {s: replace_nodes(tree, means) for s, tree in system.slopes.items()}, bool(means)


def _simulate(plant: Plant, point: Point, pulses: Mapping[str, float]) -> dict[str, Floats]:
    """Return the states and inputs by (step, slot). Slot 0 rests, and each other gets one pulse."""
    one, slots = plant.patients, len(pulses) + 1
    columns = {key: values.repeat(slots) for key, values in one.parameters.items()}
    patients = Patients(one.model, one.names * slots, columns)
    engine = LockstepEngine(patients)
    engine.move_to({state: point[state] for state in plant.system.starts})
    rows = {port: row for row, port in enumerate([*INPUTS, *own_inputs(one.model)])}
    resting = inputs_at_rest(_STEP_MIN, slots, own_rests(patients))
    for port in plant.rests:
        if port in pulses or (resting[rows[port]] != point[leaf_of(port)]).any():
            engine.connect(port)
            resting[rows[port]] = point[leaf_of(port)]
    pulsed = resting.copy()
    for slot, (port, height) in enumerate(pulses.items(), 1):
        pulsed[rows[port], :, slot] += height
    active, steps = np.ones(slots, dtype=bool), []
    for step in range(_STEPS):
        engine.advance(given := pulsed if step < _PULSE_STEPS else resting, active)
        steps.append(engine.values() | {leaf_of(p): given[rows[p], 0] for p in plant.rests})
    return {key: np.array([values[key] for values in steps]) for key in point}


def _pulse_responses(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    """Return the outputs after a pulse of height 1, by (step, output, input)."""
    count, ports = b.shape
    over_step = expm(_STEP_MIN * np.vstack([np.hstack([a, b]), np.zeros((ports, count + ports))]))
    x, responses = np.zeros_like(b), []
    for step in range(_STEPS):
        u = np.eye(ports) * (step < _PULSE_STEPS)
        x = over_step[:count] @ np.vstack([x, u])
        responses.append(c @ x + d @ u)
    return np.array(responses)


def _misfits(
    plant: Plant, point: Point, inputs: Sequence[str], seen: Sequence[Node], responses: Floats
) -> dict[str, float]:
    """Plasma glucose is the last of `seen`. It sizes the pulses, and is not itself judged."""
    heights = _PULSE_MG_DL / np.abs(responses[:, -1]).max(axis=0).clip(min=_PULSE_MG_DL)
    run = _simulate(plant, point, dict(zip(inputs, heights, strict=True)))
    shape = _STEPS, len(inputs) + 1
    levels = np.stack([np.broadcast_to(y, shape) for y in evaluator(seen[:-1])(run)], axis=1)
    simulated, predicted = levels[..., 1:] - levels[..., :1], responses[:, :-1] * heights
    noise = 1e-7 * np.abs(levels[0, :, :1]) + 1e-12
    peaks = np.abs([simulated, predicted]).max(axis=(0, 1)) + noise
    shares = (np.abs(simulated - predicted).max(axis=0) / peaks).max(axis=0)
    return dict(zip(inputs, shares.tolist(), strict=True))


def _judge(plant: Plant, port: str, misfit: float, *, is_expected: bool) -> None:
    finding = (
        f"For a small pulse of {port}, the linear model of {plant.patients.model.name} is off by "
        f"{misfit:.0%} of the peak response: a kink, a threshold, an event or the clock acts at "
        "this steady state."
    )
    if not misfit < _USELESS:
        raise InputError(
            f"{finding} Leave {port} out of `inputs`, move the steady state with `at` or "
            "`glucose_mg_dl`, or use `to_casadi`."
        )
    if misfit > _DOUBTFUL and not is_expected:
        warnings.warn(finding, stacklevel=4)


def _reached(matrix: Floats, entries: Floats) -> Mask:
    """Return the states that `entries` act on, at once or through others."""
    sources = np.count_nonzero(entries, axis=1) > 0
    for _ in sources:
        sources = sources | matrix[:, sources].any(axis=1)
    return sources
