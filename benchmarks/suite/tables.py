"""The results as Markdown."""

import math
from collections.abc import Iterable, Mapping

from suite.row import Peer, Result, Row, rate
from suite.targets import Verdict


class RowTable:
    def __init__(self, yardstick: float | None, peers: Mapping[Row, Result]) -> None:
        # For each tool, its rate by the number of patients that it stepped together.
        self._rates: dict[str, dict[int, float]] = {}
        if yardstick:
            self._rates["yardstick"] = {1: yardstick}
        for row, result in peers.items():
            if isinstance(row.work, Peer) and (speed := rate(row, result)):
                self._rates.setdefault(row.work.tool, {})[row.patients] = speed
        self._figures = [
            *("CPU s", "Wall s", "Patient-days per CPU s"),
            *(f"× {tool}" for tool in self._rates),
            *("Error, mg/dL", "Peak MB"),
        ]

    def head(self) -> str:
        return _head(["Group", "Row"], self._figures)

    def line(self, row: Row, result: Result) -> str:
        if result.problem:
            blanks = [""] * len(self._figures)
            return _line([row.group, f"{row.name} **failed**: {result.problem}", *blanks])
        speed = rate(row, result)
        ratios = (speed and speed / _nearest(each, row.patients) for each in self._rates.values())
        figures = (result.cpu_s, result.wall_s, speed, *ratios, result.error_mg_dl, result.peak_mb)
        return _line([row.group, row.name, *map(_figure, figures)])


def verdict_table(verdicts: Iterable[Verdict]) -> str:
    lines = [_head(["Target"], ["Limit", "Measured", "Met"])]
    for each in verdicts:
        limit = f"{'≥' if each.is_floor else '≤'} {_figure(each.limit)}"
        met = "yes" if each.is_met else "**no**"
        lines.append(_line([each.target, limit, _figure(each.measured), met]))
    return "\n".join(lines)


def _nearest(rates: Mapping[int, float], patients: int) -> float:
    return rates[min(rates, key=lambda size: abs(math.log(size / patients)))]


def _figure(value: float | None) -> str:
    """Three significant digits."""
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _head(texts: list[str], figures: list[str]) -> str:
    return _line(texts + figures) + "\n" + _line(["---"] * len(texts) + ["---:"] * len(figures))


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"
