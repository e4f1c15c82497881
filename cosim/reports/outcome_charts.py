"""Charts of outcomes: time in ranges, the CVGA grid, and estimates with intervals."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from cosim.arrays import Floats
from cosim.outcomes.comparison import Estimate
from cosim.outcomes.ranges import (
    CVGA_HIGHS,
    CVGA_LOWS,
    CVGA_ZONES,
    HIGH,
    LOW,
    VERY_HIGH,
    VERY_LOW,
    cvga_cell,
)
from cosim.reports.glucose_charts import IN_RANGE_COLOR
from cosim.reports.metrics import MG_DL, Unit, metrics
from cosim.reports.page import legend, number
from cosim.reports.svg import ALERT, INK, LETTER_PX, MUTED, Axis, Chart, round_axis, shortened

RANGE_COLORS = ("#8c1d18", "#e0483e", IN_RANGE_COLOR, "#f4c542", "#ee8a2b")
_ZONE_COLORS = {"A": "#bfe3c8", "B": "#e2f1dc", "C": "#fbf1c4", "D": "#fbdcb8", "E": "#f5bdb8"}
_MOST_POINTS = 1000  # Past this a chart shows density, and stops growing.
_LONGEST_LABEL = 34


class Interval(NamedTuple):
    label: str
    estimate: Estimate
    color: str


def range_legend(unit: Unit = MG_DL) -> Markup:
    very_low, low, high, very_high = map(unit.show, (VERY_LOW, LOW, HIGH, VERY_HIGH))
    names = (f"below {very_low}", f"{very_low}–{low}", f"{low}–{high}", f"{high}–{very_high}")
    return legend(dict(zip((*names, f"above {very_high} {unit.name}"), RANGE_COLORS, strict=True)))


def range_bars(rows: Sequence[tuple[str, Mapping[str, float]]], width: int = 1050) -> Chart:
    """Draw a bar for each labelled row of outcomes, under one at the limits of the targets."""
    limits = {name: metric.target or 0.0 for name, metric in metrics().items()}
    rows = [("Target limits", limits), *rows]
    label_width = _label_width([label for label, _ in rows], width)
    chart = Chart(
        Axis(0, 100, {share: f"{share}%" for share in range(0, 101, 25)}),
        Axis(len(rows), 0),
        "Share of time in each glucose range",
        size=(width, 32 * len(rows) + 24),
        margins=(2, 18, 22, label_width),
    )
    shares = []
    for i, (label, row) in enumerate(rows):
        edges = (0, row["tbr54"], row["tbr70"], 100 - row["tar180"], 100 - row["tar250"], 100)
        chart.text(0, i + 0.5, _shortened(label, width), INK if i else MUTED, "end", (-8, 0))
        for k, (left, right) in enumerate(pairwise(edges)):
            if right > left:
                chart.box((left, right), (i + 0.12, i + 0.88), RANGE_COLORS[k], 1 if i else 0.4)
            if i and (right - left) * (width - label_width) > 3300:
                shares.append(((left + right) / 2, i + 0.5, number(right - left), k))
    chart.text(40, 0.5, f"in range {metrics()['tir'].goal}")
    for edge in (limits["tbr70"], 100 - limits["tar180"]):
        chart.line(edge, (0, len(rows)), INK, 1, dashed=True)
    for x, y, text, k in shares:  # Last, so that no dashed line strikes one through.
        chart.text(x, y, text, "#fff" if k < 3 else INK, halo=RANGE_COLORS[k])
    return chart


def cvga_chart(low_mg_dl: Floats, high_mg_dl: Floats, color: str, unit: Unit = MG_DL) -> Chart:
    """Draw each run's 2.5th and 97.5th percentile on the grid, with the share in each zone."""
    known = ~np.isnan(low_mg_dl)
    low_mg_dl, high_mg_dl = low_mg_dl[known], high_mg_dl[known]
    chart = Chart(
        Axis(0, 3, dict(enumerate(map(unit.show, CVGA_LOWS))), f"2.5th percentile, {unit.name}"),
        Axis(0, 3, dict(enumerate(map(unit.show, CVGA_HIGHS))), "97.5th percentile"),
        "Control variability grid",
        size=(340, 340),
    )
    for cell, zone in enumerate(CVGA_ZONES):
        row, column = divmod(cell, 3)
        chart.box((column + 0.01, column + 0.99), (row + 0.01, row + 0.99), _ZONE_COLORS[zone[-1]])

    x = np.interp(low_mg_dl, CVGA_LOWS[::-1], (3, 2, 1, 0))
    y = np.interp(high_mg_dl, CVGA_HIGHS, (0, 1, 2, 3))
    if len(x) <= _MOST_POINTS:
        chart.points(x, y, color, *((7, 0.8) if len(x) <= 100 else (4, 0.55)))
    else:
        n = 36
        across, up = np.minimum(np.array([x, y]) * n / 3, n - 1).astype(int)
        counts = np.bincount(across * n + up)
        sizes = np.ceil(6 * np.sqrt(counts / counts.max()))
        for size in range(1, 7):
            across, up = divmod(np.flatnonzero(sizes == size), n)
            chart.points((across + 0.5) * 3 / n, (up + 0.5) * 3 / n, color, size + 1, 0.7)

    shares = 100 * np.bincount(cvga_cell(low_mg_dl, high_mg_dl), minlength=9) / max(len(x), 1)
    for cell, (zone, share) in enumerate(zip(CVGA_ZONES, shares, strict=True)):
        text = zone if not share else f"{zone} {share:.0f}%" if share >= 1 else f"{zone} <1%"
        row, column = divmod(cell, 3)
        edge, shift = (row + 1, 12) if row else (0, -10)  # Away from where points gather.
        ink = INK if share else MUTED
        chart.text(column + 1, edge, text, ink, "end", (-6, shift), _ZONE_COLORS[zone[-1]])
    return chart


def interval_chart(
    rows: Sequence[Interval],
    title: str,
    reference: float | None = None,
    *,
    span: tuple[float, float] | None = None,
    margin: float | None = None,
    width: int = 340,
) -> Chart:
    """Draw a mean and its interval on each row, and dashed lines at `reference` and `margin`."""
    ends = [end for row in rows for end in row.estimate[:3] if end == end]
    marks = [(at, color) for at, color in ((reference, INK), (margin, ALERT)) if at is not None]
    ends += [at for at, _ in marks]
    chart = Chart(
        round_axis(*span or (min(ends, default=0), max(ends, default=1)), title, 4),
        Axis(len(rows), 0),
        title,
        size=(width, 22 * len(rows) + 42),
        margins=(4, 16, 38, _label_width([row.label for row in rows], width)),
    )
    for at, color in marks:
        chart.line(at, (0, len(rows)), color, 1, dashed=True)
    for i, (label, (mean, low, high, _), color) in enumerate(rows):
        chart.text(chart.x.low, i + 0.5, _shortened(label, width), INK, "end", (-8, 0))
        if low == low:
            chart.line((low, high), i + 0.5, color, 2)
        chart.points(mean, i + 0.5, color, 8)
    return chart


def _shortened(label: str, chart_width: int) -> str:
    return shortened(label, min(_LONGEST_LABEL, chart_width // 14))  # About half of the chart.


def _label_width(labels: Sequence[str], chart_width: int) -> int:
    return 14 + round(LETTER_PX * max(len(_shortened(label, chart_width)) for label in labels))
