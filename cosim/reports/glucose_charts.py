"""Charts of glucose against time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.files.settings import clock_text
from cosim.outcomes.ranges import HIGH, LOW, VERY_HIGH, VERY_LOW
from cosim.reports.metrics import MG_DL, Unit
from cosim.reports.svg import MUTED, Axis, Canvas, Chart, stretches

IN_RANGE_COLOR = "#3a9d5d"
DOSE_COLORS = {
    "carbs_g": "#b97a00",
    "bolus_u": "#7b4fb3",
    "basal_u": "#00857c",
    "long_acting_u": "#4a5a6a",
    "glucagon_ug": "#b8336a",
}
_DOSE_NAMES = {
    "carbs_g": "carbohydrate",
    "bolus_u": "bolus",
    "basal_u": "basal rate",
    "long_acting_u": "long-acting insulin",
    "glucagon_ug": "glucagon",
}
_MOST_LABELS, _LABEL_PX = 6, 24


class Spread(NamedTuple):
    """One arm's percentiles of glucose over time."""

    name: str
    number: int  # Among the run's arms, which sets its colour.
    n_failed: int
    minutes: Floats
    low_median_high_mg_dl: Floats


def time_axis(first_minute: float, last_minute: float, start_minute_of_day: int = 0) -> Axis:
    """Return an axis in minutes since the start, marked by the clock or, if long, in days."""
    span = last_minute - first_minute
    if span > 2 * DAY_MIN:
        step = next((d for d in (1, 2, 7, 14, 30, 90) if span <= 10 * d * DAY_MIN), 365) * DAY_MIN
        days = range(int(-(-first_minute // step) * step), int(last_minute) + 1, step)
        return Axis(first_minute, last_minute, {m: str(m // DAY_MIN) for m in days}, "Days")
    step = next(minutes for minutes in (15, 60, 240, 480) if span <= 6 * minutes)
    first = int(first_minute + -(first_minute + start_minute_of_day) % step)
    ticks: dict[float, str] = {
        minute: clock_text((minute + start_minute_of_day) % DAY_MIN)
        for minute in range(first, int(last_minute) + 1, step)
    }
    return Axis(first_minute, last_minute, ticks, "Time of day")


def glucose_top_mg_dl(highest_mg_dl: float) -> float:
    return next((top for top in (250, 300, 350, 400, 500) if highest_mg_dl <= top), 600)


def glucose_chart(
    x: Axis,
    description: str,
    top_mg_dl: float = 350,
    unit: Unit = MG_DL,
    size: tuple[int, int] = (520, 260),
) -> Chart:
    """Return an empty chart with the target range shaded. Draw on it in mg/dL."""
    chart = Chart(x, glucose_axis(top_mg_dl, unit, size[1]), description, size=size)
    shade_target_range(chart)
    return chart


def glucose_axis(top_mg_dl: float, unit: Unit, height: int, *, in_unit: bool = False) -> Axis:
    """Return an axis that is marked in `unit`. It runs in mg/dL, unless `in_unit`."""
    levels, divisor = [0, LOW, HIGH, VERY_HIGH, top_mg_dl], unit.mg_dl if in_unit else 1
    if height * (LOW - VERY_LOW) / top_mg_dl > 14:
        levels.append(VERY_LOW)
    return Axis(0, top_mg_dl / divisor, {g / divisor: unit.show(g) for g in levels}, unit.name)


def shade_target_range(canvas: Canvas, divisor: float = 1) -> None:
    across, levels = (canvas.x.low, canvas.x.high), (LOW / divisor, HIGH / divisor)
    canvas.box(across, levels, IN_RANGE_COLOR, 0.1)
    for level in levels:
        canvas.line(across, level, IN_RANGE_COLOR, 0.8)


def bands_chart(
    x: Axis,
    description: str,
    top_mg_dl: float,
    unit: Unit,
    bands: Floats,
    bin_min: int,
    color: str,
    width: int,
) -> Chart:
    """Draw the five rows of `percentile_bands`, each bin at its middle and out to both ends."""
    chart = glucose_chart(x, description, top_mg_dl, unit, (width, 320 if width > 800 else 260))
    minutes = (np.arange(-1, bands.shape[1] + 1) + 0.5) * bin_min
    lowest, low, median, high, highest = np.pad(bands, ((0, 0), (1, 1)), mode="edge")
    chart.band(minutes, lowest, highest, color, 0.16)
    chart.band(minutes, low, high, color, 0.3)
    chart.line(minutes, median, color, 2 if bands.shape[1] < 300 else 1.4)
    return chart


def dose_colors(given: Collection[str]) -> dict[str, str]:
    """Return the legend for those lanes of `dose_chart`."""
    return {_DOSE_NAMES[name]: color for name, color in DOSE_COLORS.items() if name in given}


def dose_chart(
    x: Axis,
    minutes: Floats,
    amounts: Mapping[str, Sequence[float]],
    interval_min: int,
    width: int = 520,
) -> Chart:
    """Return lanes of meals, doses and the basal rate, to set under a glucose chart."""
    given = {name: np.array(values) for name, values in amounts.items() if any(values)}
    lanes = [name for name in DOSE_COLORS if name in given]
    x = Axis(x.low, x.high, dict.fromkeys(x.ticks, ""))
    chart = Chart(
        x,
        Axis(len(lanes) or 1, 0),
        "Meals and doses",
        size=(width, 34 * len(lanes) + 4),
        margins=(0, 16, 4, 40),
    )
    for lane, name in enumerate(lanes):
        values, color, floor = given[name], DOSE_COLORS[name], lane + 1
        unit = {"g": "g", "u": "U", "ug": "µg"}[name.rsplit("_", 1)[1]]
        if name == "basal_u":
            steps = np.repeat(floor - 0.55 * values / values.max(), 2)
            edges = np.column_stack((minutes, minutes + interval_min)).ravel()
            chart.band(edges, floor, steps, color, 0.55)
            unit = "U/h"
            peak = f"up to {values.max() * 60 / interval_min:.3g}"
            chart.text(x.high, lane + 0.24, peak, color, "end")
        else:
            _draw_doses(chart, minutes, values, floor, color, merge=name == "carbs_g")
        chart.text(x.low, lane + 0.7, unit, color, "end", (-7, 0))
        chart.line((x.low, x.high), floor, MUTED, 0.4)
    return chart


def _draw_doses(
    chart: Chart, minutes: Floats, values: Floats, floor: float, color: str, *, merge: bool
) -> None:
    starts = meal_starts(values > 0) if merge else np.flatnonzero(values > 0)
    sizes = np.add.reduceat(values, starts)
    tops = floor - 0.52 * sizes / sizes.max()
    draw_stems(chart, minutes[starts], floor, tops, color)
    for i in well_spaced(chart, minutes[starts], sizes)[:_MOST_LABELS]:
        chart.text(minutes[starts[i]], tops[i], amount_text(sizes[i]), color, shift=(0, -7))


def meal_starts(is_eating: Mask) -> Integers:
    """A meal is eaten over several samples, and is drawn as one amount."""
    return np.array([part.start for part in stretches(is_eating)], dtype=np.int64)


def draw_stems(
    canvas: Canvas, minutes: Floats, floor: float, tops: Floats, color: str, width: float = 2.4
) -> None:
    stems = np.column_stack((np.full(len(tops), floor), tops, np.full(len(tops), np.nan)))
    canvas.line(np.repeat(minutes, 3), stems.ravel(), color, width)


def well_spaced(canvas: Canvas, minutes: Floats, ranks: Floats) -> list[int]:
    """Return which of these can have a label, the highest ranks first."""
    places, chosen = canvas.x.share(minutes) * canvas.plot_width, list[int]()
    for i in np.argsort(-ranks, kind="stable"):
        if (abs(places[chosen] - places[i]) > _LABEL_PX).all():
            chosen.append(int(i))
    return chosen


def amount_text(size: float) -> str:
    return f"{size:.0f}" if size >= 10 else f"{size:.2g}"
