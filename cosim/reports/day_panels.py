"""The panels of the day view. They draw on any `Canvas`, so pages and figures show the same."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cosim.arrays import Floats
from cosim.master.conditions import PUMP_FAULTS, SENSOR_FAULTS
from cosim.reports.day import GLUCOSE, Amounts, Day, Span
from cosim.reports.glucose_charts import (
    DOSE_COLORS,
    amount_text,
    draw_stems,
    glucose_axis,
    glucose_top_mg_dl,
    shade_target_range,
    time_axis,
    well_spaced,
)
from cosim.reports.metrics import Unit
from cosim.reports.svg import (
    ALERT,
    INK,
    LETTER_PX,
    MUTED,
    Axis,
    Canvas,
    round_axis,
    shortened,
)

# In pixels: above each panel for its title, at the sides, and below one that shows the times.
TITLE_PX, LEFT_PX, RIGHT_PX, _TIMES_PX = 22, 58, 18, 25
_NIGHT, _EXERCISE, _PERSON, _OTHER = "#8494c4", "#2e8b57", "#d1279b", "#a3adb8"
_DOSES = {"bolus_u": "Bolus, U", "long_acting_u": "Long-acting, U", "glucagon_ug": "Glucagon, µg"}
_FACTORS = {
    "sensitivity": ("insulin sensitivity", "#3b5bdb"),
    "liver_output": ("liver output", "#a0522d"),
}
_LANE_PX = 17
_MOST_NAMED = 16  # In one lane. More spans leave no room between them.

_Row = tuple[str, Axis, int, Callable[[Canvas], None]]  # The first fields of a `Panel`.


@dataclass(frozen=True)
class Panel:
    title: str
    y: Axis
    height: int  # In pixels, without the title.
    draw: Callable[[Canvas], None]
    has_times: bool = False

    @property
    def whole_height(self) -> int:
        return TITLE_PX + self.height + (_TIMES_PX if self.has_times else 6)


@dataclass(frozen=True)
class DayView:
    x: Axis  # In minutes since the run began.
    columns: dict[Day, list[Panel]]  # They match, row by row, down to the controllers' signals.
    legend: dict[str, str]


def arms_per_row(n_arms: int) -> int:
    return 2 if n_arms == 4 else min(n_arms, 3)


def day_view(days: Sequence[Day], unit: Unit) -> DayView:
    """Describe these runs side by side, on the same scales."""
    end = max(day.minutes[-1] + day.interval_min for day in days)
    x = time_axis(days[0].minutes[0], end, days[0].start_minute_of_day)
    if x.title == "Days":
        x = Axis(x.low, x.high, {minute: f"{text} d" for minute, text in x.ticks.items()})
    shared = list(_shared_rows(days, unit))
    columns = {}
    for day in days:
        own = ((title, y, height, partial(draw, day)) for title, y, height, draw in shared)
        rows: list[_Row] = [*own, *_signal_rows(day, days, unit)]
        columns[day] = [
            Panel(
                title,
                y,
                height,
                partial(_on_background, day, draw),
                has_times=title.startswith("Glucose") or number == len(rows),
            )
            for number, (title, y, height, draw) in enumerate(rows, start=1)
        ]
    return DayView(x, columns, _legend(days))


def _shared_rows(
    days: Sequence[Day], unit: Unit
) -> Iterator[tuple[str, Axis, int, Callable[[Day, Canvas], None]]]:
    def highest(values: Callable[[Day], Sequence[Floats]]) -> float:
        return max(np.nan_to_num(each).max(initial=0) for day in days for each in values(day))

    events = [_lanes(day) for day in days]
    if lanes := [lane for lane in events[0] if any(each[lane][1] for each in events)]:
        y = Axis(len(lanes), 0, {i + 0.5: lane for i, lane in enumerate(lanes)})
        yield "Events", y, _LANE_PX * len(lanes), partial(_draw_events, lanes)

    top = glucose_top_mg_dl(
        highest(lambda d: [d[GLUCOSE], d["cgm_mg_dl"], d.references.to_numpy()])
    )
    y = glucose_axis(top, unit, 190, in_unit=True)
    yield f"Glucose, {unit.name}: true (line), read (dots)", y, 190, partial(_draw_glucose, unit)

    if most := highest(lambda d: [d.meals().sizes, d["announced_carbs_g"], d["treatment_g"]]):
        yield "Carbohydrate, g: eaten (stems), announced (rings)", _room_for(most), 58, _draw_meals
    if most := highest(lambda d: [_rate(d, d["basal_u"]), _rate(d, d.asked("basal_u"))]):
        yield "Basal, U/h: given (area), asked (line)", round_axis(0, most, "", 3), 76, _draw_basal
    for dose, title in _DOSES.items():
        if most := highest(lambda d: [d[dose], d.wanted(dose)]):  # noqa: B023 (it is called at once)
            title += ": given (stems), asked (rings)"
            yield title, _room_for(most), 58, partial(_draw_doses, dose)

    for name, text in days[0].units.items():
        values = np.concatenate([day[name] for day in days])
        if len(values := values[np.isfinite(values)]):
            y = round_axis(values.min(), values.max(), "", 3)
            yield f"Recorded: {name}, {text}".rstrip(", "), y, 76, partial(_draw_recorded, name)

    factors = [d[name][d.is_alive] for d in days for name in _FACTORS]
    known = np.concatenate([[1.0], *(values[values > 0] for values in factors)])
    if np.ptp(known) > 0.01:
        y = round_axis(known.min(), known.max(), "", 2)
        yield "Body, as a factor of its usual", y, 44, _draw_factors


def _signal_rows(day: Day, days: Sequence[Day], unit: Unit) -> Iterator[_Row]:
    own, published = day.published(), [each.published() for each in days]
    # Those that the most arms share come first, so that they stand side by side.
    for name in sorted(own, key=lambda name: -sum(name in each for each in published)):
        values, alike = own[name], [each[name] for each in published if name in each]
        if not pd.api.types.is_numeric_dtype(values):
            if states := day.states(name):
                draw = partial(_draw_states, states, day.color)
                yield f"Signal: {name}", Axis(len(states), 0), _LANE_PX * len(states), draw
            continue
        title, divisor = name, 1.0
        if name.endswith("_mg_dl") and unit.mg_dl != 1:
            title, divisor = f"{name}, shown in {unit.name}", unit.mg_dl
        known = (
            pd.concat(s for s in alike if pd.api.types.is_numeric_dtype(s)).to_numpy(float)
            / divisor
        )
        known = known[np.isfinite(known)]
        y = round_axis(known.min(), known.max(), "", 2) if len(known) else Axis(0, 1)
        shown = values.to_numpy(float) / divisor
        yield f"Signal: {title}", y, 48, partial(_draw_steps, day, shown, day.color)


def _lanes(day: Day) -> dict[str, tuple[str, list[Span]]]:
    """Return the colour and the spans of each lane of events."""
    return {
        "exercise": (_EXERCISE, day.exercise()),
        "sensor": (ALERT, day.faults(SENSOR_FAULTS)),
        "pump": (ALERT, day.faults(PUMP_FAULTS)),
        "suspend": (INK, day.suspensions()),
        "alarm": (_PERSON, day.spans(day["alarms"] > 0)),
        "new set": (_PERSON, day.spans(day["set_changes"] > 0)),
    }


def _legend(days: Sequence[Day]) -> dict[str, str]:
    entries: list[tuple[str, str, Callable[[Day], Any]]] = [
        ("asleep", "#c9d1e8", Day.sleep),
        ("by the person: treatments, boluses", _PERSON, _acts),
        ("suspended by the controller", INK, Day.suspensions),
        ("fault, or asked but not given", ALERT, _goes_wrong),
        *((text, color, partial(_varies, name)) for name, (text, color) in _FACTORS.items()),
    ]
    legend = {text: color for text, color, shows in entries if any(map(shows, days))}
    if others := dict.fromkeys(str(name) for day in days for name in day.references):
        is_other_arm = others.keys() <= {day.name for day in days}
        legend["other arms" if is_other_arm else ", ".join(others)] = _OTHER
    return legend


def _acts(day: Day) -> bool:
    return bool(day["treatment_g"].any() or day.by_hand().any())


def _goes_wrong(day: Day) -> bool:
    return bool(day["faults"].any() or any(day.is_short(d).any() for d in ("basal_u", *_DOSES)))


def _varies(name: str, day: Day) -> bool:
    return bool(((day[name] > 0) & (abs(day[name] - 1) > 0.01)).any())


def _room_for(most: float) -> Axis:
    """Return an axis for stems, with room above for their labels."""
    return Axis(-0.03 * most, 1.45 * most)


def _rate(day: Day, amounts: Floats) -> Floats:
    return amounts * (60 / day.interval_min)


def _steps(day: Day, values: Floats) -> tuple[Floats, Floats]:
    edges = np.column_stack((day.minutes, day.minutes + day.interval_min)).ravel()
    return edges, np.repeat(np.where(day.is_alive & np.isfinite(values), values, np.nan), 2)


def _draw_bars(
    canvas: Canvas, spans: Sequence[Span], y: tuple[float, float], color: str, opacity: float
) -> None:
    """Draw all spans as one shape, each wide enough to be seen."""
    least_min = 2.5 * (canvas.x.high - canvas.x.low) / canvas.plot_width
    edges = [(first, max(end, first + least_min), first) for first, end, _ in spans]
    canvas.band(np.ravel(edges), y[0], np.tile((y[1], y[1], np.nan), len(spans)), color, opacity)


def _shade(canvas: Canvas, spans: Sequence[Span], color: str, opacity: float) -> None:
    _draw_bars(canvas, spans, (canvas.y.low, canvas.y.high), color, opacity)


def _name_spans(canvas: Canvas, spans: Sequence[Span], y: float, color: str) -> None:
    """Write each text in its span, or else beside it, the longest spans first, if there is room."""
    x, named = canvas.x, list[tuple[float, float]]()
    longest_first = sorted(spans, key=lambda span: span.first_minute - span.end_minute)
    for span in longest_first if len(spans) <= _MOST_NAMED else ():
        first, end = x.share(span[:2])
        half = (LETTER_PX * len(span.text) + 4) / 2 / canvas.plot_width
        beside = end + half if end + 2 * half < 1 else first - half
        middle = (first + end) / 2 if end - first > 2 * half else beside
        if span.text and all(abs(middle - other) > half + wide for other, wide in named):
            named.append((middle, half))
            canvas.text(x.low + middle * (x.high - x.low), y, span.text, color)


def _on_background(day: Day, draw: Callable[[Canvas], None], canvas: Canvas) -> None:
    _shade(canvas, day.sleep(), _NIGHT, 0.13)
    _shade(canvas, day.after_failure(), MUTED, 0.2)
    draw(canvas)


def _draw_events(lanes: Sequence[str], day: Day, canvas: Canvas) -> None:
    for row, (color, spans) in enumerate(map(_lanes(day).__getitem__, lanes)):
        is_named = any(span.text for span in spans)
        _draw_bars(canvas, spans, (row + 0.12, row + 0.88), color, 0.3 if is_named else 0.8)
        _name_spans(canvas, spans, row + 0.5, color)


def _draw_glucose(unit: Unit, day: Day, canvas: Canvas) -> None:
    shade_target_range(canvas, unit.mg_dl)
    _shade(canvas, day.faults(SENSOR_FAULTS), ALERT, 0.08)
    for _, values in day.references.items():
        canvas.line(values.index, values.to_numpy(float) / unit.mg_dl, _OTHER, 1)
    if "cgm_mg_dl" in day.samples:
        canvas.points(day.minutes, day["cgm_mg_dl"] / unit.mg_dl, INK, 2.2, 0.55)
    canvas.line(day.minutes, day[GLUCOSE] / unit.mg_dl, day.color, 2)
    if day.after_failure() and day.is_alive.any():
        last = np.flatnonzero(day.is_alive)[-1]
        canvas.points(day.minutes[last], day[GLUCOSE][last] / unit.mg_dl, ALERT, 9)
    _name_spans(canvas, day.after_failure(), 0.8 * canvas.y.high, ALERT)


def _draw_meals(day: Day, canvas: Canvas) -> None:
    color, announced = DOSE_COLORS["carbs_g"], day.amounts(day["announced_carbs_g"])
    stems = {color: day.meals(), _PERSON: day.amounts(day["treatment_g"])}
    _draw_amounts(canvas, stems, {color: announced})


def _draw_doses(dose: str, day: Day, canvas: Canvas) -> None:
    color, given, wanted, is_short = (
        DOSE_COLORS[dose],
        day[dose],
        day.wanted(dose),
        day.is_short(dose),
    )
    by_hand = day.by_hand() & (dose == "bolus_u")
    if dose == "bolus_u":
        _shade(canvas, day.faults(PUMP_FAULTS), ALERT, 0.08)
    missing = day.amounts(wanted * is_short)
    draw_stems(canvas, missing.minutes, 0, missing.sizes, ALERT, 1)
    stems = {color: day.amounts(given * ~by_hand), _PERSON: day.amounts(given * by_hand)}
    rings = {color: day.amounts(day.asked(dose) * ~is_short), ALERT: missing}
    _draw_amounts(canvas, stems, rings)


def _draw_amounts(canvas: Canvas, stems: dict[str, Amounts], rings: dict[str, Amounts]) -> None:
    """Draw amounts by their colours, and give the size of as many as there is room for."""
    canvas.line((canvas.x.low, canvas.x.high), 0, MUTED, 0.6)
    for color, (minutes, sizes) in stems.items():
        draw_stems(canvas, minutes, 0, sizes, color)
    for color, (minutes, sizes) in rings.items():
        gaps_px = np.diff(canvas.x.share(minutes), prepend=-1, append=2) * canvas.plot_width
        is_free = np.minimum(gaps_px[:-1], gaps_px[1:]) > 4  # Rings in a crowd would hide it.
        canvas.points(minutes[~is_free], sizes[~is_free], color, 2.5)
        canvas.points(minutes[is_free], sizes[is_free], color, 7)
        canvas.points(minutes[is_free], sizes[is_free], "#fff", 4)
    groups = [*stems.items(), *rings.items()]
    colors = [color for color, amounts in groups for _ in amounts.sizes]
    minutes, sizes = map(np.concatenate, zip(*(amounts for _, amounts in groups), strict=True))
    n_stems = sum(len(each.sizes) for each in stems.values())
    # A ring that stands on a stem gives way to it: the label is what was really eaten or given.
    is_missing = np.array(colors) == ALERT
    ranks = np.where((np.arange(len(sizes)) < n_stems) | is_missing, sizes, sizes * 1e-6)
    for i in well_spaced(canvas, minutes, ranks):
        top = sizes[abs(canvas.x.share(minutes) - canvas.x.share(minutes[i])) < 0.02].max()
        canvas.text(minutes[i], top, amount_text(sizes[i]), colors[i], shift=(0, -11))


def _draw_basal(day: Day, canvas: Canvas) -> None:
    given, asked = _rate(day, day["basal_u"]), _rate(day, day.asked("basal_u"))
    _shade(canvas, day.faults(PUMP_FAULTS), ALERT, 0.08)
    edges, tops = _steps(day, given)
    canvas.band(edges, 0, tops, DOSE_COLORS["basal_u"], 0.4)
    missing = _steps(day, np.where(day.is_short("basal_u"), asked, np.nan))[1]
    canvas.band(edges, tops, missing, ALERT, 0.55)
    _draw_steps(day, asked, INK, canvas, 1)


def _draw_recorded(name: str, day: Day, canvas: Canvas) -> None:
    canvas.line(day.minutes, np.where(np.isfinite(day[name]), day[name], np.nan), day.color, 1.5)


def _draw_factors(day: Day, canvas: Canvas) -> None:
    for name, (_, color) in _FACTORS.items():
        if _varies(name, day):
            _draw_steps(day, day[name], color, canvas, 1.2)


def _draw_steps(day: Day, values: Floats, color: str, canvas: Canvas, width: float = 1.5) -> None:
    canvas.line(*_steps(day, values), color, width)


def _draw_states(states: Mapping[str, Sequence[Span]], color: str, canvas: Canvas) -> None:
    for row, (text, spans) in enumerate(states.items()):
        _draw_bars(canvas, spans, (row + 0.08, row + 0.92), color, 0.3)
        label = shortened(text, int(canvas.plot_width / LETTER_PX))
        canvas.text(canvas.x.low, row + 0.5, label, INK, "start", (3, 0))
