"""How reports name, round and judge each outcome, and show glucose in either unit."""

from dataclasses import dataclass
from typing import Literal

from cosim.errors import InputError
from cosim.outcomes.ranges import HIGH, LOW, MG_DL_PER_MMOL_L, TIGHT, VERY_HIGH, VERY_LOW
from cosim.reports.page import Cell, number


@dataclass(frozen=True)
class Unit:
    name: str
    mg_dl: float  # In one of this unit.
    decimals: int

    def show(self, glucose_mg_dl: float) -> str:
        return number(glucose_mg_dl / self.mg_dl, self.decimals)


MG_DL, MMOL_L = Unit("mg/dL", 1.0, 0), Unit("mmol/L", MG_DL_PER_MMOL_L, 1)


def find_unit(name: str) -> Unit:
    for unit in (MG_DL, MMOL_L):
        if name.lower().startswith(unit.name.lower().split("/")[0]):
            return unit
    raise InputError(f"'{name}' is not a unit of glucose. Give mg/dL or mmol/L.")


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str
    better: Literal[-1, 0, 1] = 0  # 1 if more is better, -1 if less is.
    target: float | None = None  # For most adults (Battelino 2019).
    decimals: int = 1
    divisor: float = 1.0  # From the column's unit to `unit`.
    target_included: bool = False

    @property
    def goal(self) -> str:
        sign = "≤" if self.target_included else ">" if self.better > 0 else "<"
        return "" if self.target is None else f"{sign} {self.target:g}{self.unit}"

    def show(self, value: float, *, signed: bool = False) -> str:
        return number(value / self.divisor, self.decimals, signed=signed)

    def cell(self, value: float, aside: str = "") -> Cell:
        if self.target is None or value != value:
            return Cell(self.show(value), aside)
        met = self.better * (value - self.target) > 0 or (
            self.target_included and value == self.target
        )
        return Cell(self.show(value), aside, "good" if met else "bad")


def metrics(unit: Unit = MG_DL) -> dict[str, Metric]:
    """Return the outcomes that reports show, by column."""

    def glucose(label: str) -> Metric:
        return Metric(label, unit.name, decimals=unit.decimals, divisor=unit.mg_dl)

    very_low, low, tight, high, very_high = map(unit.show, (VERY_LOW, LOW, TIGHT, HIGH, VERY_HIGH))
    return {
        "tir": Metric(f"In range {low}–{high}", "%", 1, 70),
        "titr": Metric(f"In tight range {low}–{tight}", "%", 1),
        "tbr70": Metric(f"Below {low}", "%", -1, 4),
        "tbr54": Metric(f"Below {very_low}", "%", -1, 1),
        "tar180": Metric(f"Above {high}", "%", -1, 25),
        "tar250": Metric(f"Above {very_high}", "%", -1, 5),
        "mean_mg_dl": glucose("Mean"),
        "sd_mg_dl": glucose("Standard deviation"),
        "cv": Metric("CV", "%", -1, 36, target_included=True),
        "gmi": Metric("Glucose management indicator", "%"),
        "gri": Metric("Glycaemia risk index", "", -1),
        "lbgi": Metric("Low blood glucose index", "", -1, decimals=2),
        "hbgi": Metric("High blood glucose index", "", -1, decimals=2),
        "mage_mg_dl": glucose("Mean excursion (MAGE)"),
        "min_mg_dl": glucose("Lowest"),
        "max_mg_dl": glucose("Highest"),
        "low_events": Metric(f"Events below {low}", "per run"),
        "very_low_events": Metric(f"Events below {very_low}", "per run"),
        "extended_low_events": Metric("Lows longer than 2 h", "per run"),
        "high_events": Metric(f"Events above {high}", "per run"),
        "very_high_events": Metric(f"Events above {very_high}", "per run"),
        "insulin_u_day": Metric("Insulin", "U/day"),
        "boluses_day": Metric("Boluses", "per day"),
        "glucagon_ug_day": Metric("Glucagon", "µg/day", decimals=0),
        "carbs_g_day": Metric("Carbohydrate", "g/day", decimals=0),
    }
