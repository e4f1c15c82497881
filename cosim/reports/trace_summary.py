"""What a report needs of the traces: histograms of glucose over time, and the worst runs.

It is small enough to keep for every chunk of a trial. Merging is exact, so the result does not
depend on how runs were chunked or in which order, but for the last digits of a recorded
variable's sum.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.files.settings import refuse_newer
from cosim.kernels.compiling import in_place
from cosim.outcomes.ranges import uncapped_gri
from cosim.outcomes.scoring import AMOUNTS, WHOLE_RUN, Scoring, limit_crossed_mg_dl, samples_lived
from cosim.reports.by_week import FEWEST_WEEKS, WEEK_DAYS, weekly_means
from cosim.traces import Traces

N_LEVELS = 601  # Whole mg/dL from 0 to 600.
DAY_BIN_MIN = 15
N_DAY_BINS = DAY_MIN // DAY_BIN_MIN
BAND_PERCENTILES = (5, 25, 50, 75, 95)
N_WORST = 3
_SHOWN_MIN = DAY_MIN
_NO_RISK_MG_DL = 112.5  # The centre of Kovatchev's scale.
FORMAT_VERSION = 1
_MOST_BINS = 360
_COUNTS = ("over_time", "over_day", "by_week")
_BIN_WIDTHS_MIN = (5, 15, 30, 60, 120)  # Past these, whole days: meals would only alias.


@in_place
def _count(
    runs: Floats, lived: Integers, limit_mg_dl: Floats, bins: Integers, counts: Integers
) -> None:
    for sample in range(runs.shape[1]):
        if bins[sample] >= 0:
            row = counts[bins[sample]]
            for run in range(len(runs)):
                g = runs[run, sample] if sample < lived[run] else limit_mg_dl[run]
                if g == g:
                    row[np.uint32(min(max(g + 0.5, 0.0), N_LEVELS - 1.0))] += 1


def count_levels(
    glucose: Floats, lived: Integers, limit_mg_dl: Floats, bins: Integers, n_bins: int
) -> Integers:
    """Count `glucose`, of shape (samples, runs), in the bin that `bins` gives each sample.

    From sample `lived` on, a run counts at its `limit_mg_dl`. Gaps and bins below 0 are left out.
    """
    counts = np.zeros((n_bins, N_LEVELS), np.int64)
    _count(np.ascontiguousarray(glucose.T), lived, limit_mg_dl, bins, counts)
    return counts


def percentile_bands(counts: Integers) -> Floats:
    """Return the `BAND_PERCENTILES` of each bin, of shape (5, bins), with NaN for an empty bin."""
    cumulative = counts.cumsum(axis=1)
    n = cumulative[:, -1]
    rank = np.multiply.outer(np.array(BAND_PERCENTILES) / 100, n - 1)
    below, above = (
        (cumulative <= whole(rank)[..., None]).sum(axis=2) for whole in (np.floor, np.ceil)
    )
    return np.where(n > 0, below + (rank % 1) * (above - below), np.nan)


@dataclass(frozen=True, kw_only=True)
class WorstRun:
    patient: str
    repeat: int
    failed: int  # -1 low, 1 high, else 0.
    risk: float  # The glycaemia risk index without its cap.
    tir: float
    tbr70: float
    first_minute: int
    glucose_mg_dl: list[float]
    amounts: dict[str, list[float]]  # For each sample, as in `Traces`.


def keep_worst(runs: Iterable[WorstRun]) -> tuple[WorstRun, ...]:
    by_patient: dict[str, WorstRun] = {}
    for run in sorted(runs, key=lambda run: (not run.failed, -run.risk, run.patient, run.repeat)):
        by_patient.setdefault(run.patient, run)
    return tuple(by_patient.values())[:N_WORST]


def worst_runs(
    traces: Traces, outcomes: pd.DataFrame, scoring: Scoring, lived: Integers
) -> tuple[WorstRun, ...]:
    shares = (outcomes[name].to_numpy() for name in ("tbr54", "tbr70", "tar180", "tar250"))
    risk = np.nan_to_num(uncapped_gri(*shares))
    patients, repeats = outcomes["patient"].to_numpy(dtype=str), outcomes["repeat"].to_numpy()
    chosen: dict[str, int] = {}
    for run in np.lexsort((repeats, patients, -risk, traces.failed == 0)):  # As in `keep_worst`.
        chosen.setdefault(str(patients[run]), int(run))
        if len(chosen) == N_WORST:
            break

    glucose = traces.signals[scoring.signal]
    window = scoring.window(len(glucose), traces.interval_min)
    n_shown = _SHOWN_MIN // traces.interval_min
    worst = []
    for patient, run in chosen.items():
        if traces.failed[run]:
            first = max(0, int(lived[run]) - n_shown * 11 // 12)
        else:
            first = window.start + _worst_stretch(glucose[window, run], n_shown)
        shown = slice(first, first + n_shown), run
        worst.append(
            WorstRun(
                patient=patient,
                repeat=int(repeats[run]),
                failed=int(traces.failed[run]),
                risk=float(risk[run]),
                tir=float(outcomes["tir"].iloc[run]),
                tbr70=float(outcomes["tbr70"].iloc[run]),
                first_minute=first * int(traces.interval_min),
                glucose_mg_dl=glucose[shown].round(1).tolist(),
                amounts={
                    name: traces.signals[name][shown].round(4).tolist()
                    for name in AMOUNTS
                    if name in traces.signals
                },
            )
        )
    return tuple(worst)


def _worst_stretch(glucose: Floats, length: int) -> int:
    """Return where to start so that the riskiest moment shows with its causes."""
    risk = np.nan_to_num(np.abs(np.log(np.maximum(glucose, 1) / _NO_RISK_MG_DL)))
    return max(0, min(int(risk.argmax()) - length * 2 // 3, len(glucose) - length))


@dataclass(frozen=True, kw_only=True, eq=False)
class ArmTraces:
    """The runs of one controller on one model."""

    interval_min: int
    start_minute_of_day: int
    n_samples: int
    bin_min: int
    over_time: Integers  # Shape (bins, levels), over the whole run.
    over_day: Integers  # The same by time of day, over the scoring window.
    worst: tuple[WorstRun, ...]
    # Weeks of the daily long-acting dose in U, then of fasting glucose. None in a short run.
    by_week: Integers | None = None
    units: Mapping[str, str] = field(default_factory=dict)  # Of the recorded variables.
    # Their count, sum, lowest and highest value, with the shape (4, variable, bins).
    recorded: Floats | None = None

    @property
    def duration_min(self) -> int:
        return self.n_samples * self.interval_min

    def __add__(self, other: Self) -> Self:
        clocks = {(a.interval_min, a.start_minute_of_day, a.n_samples) for a in (self, other)}
        if len(clocks) > 1:
            raise InputError("Runs that differ in length, start or interval cannot be merged.")
        return replace(
            self,
            over_time=self.over_time + other.over_time,
            over_day=self.over_day + other.over_day,
            worst=keep_worst(self.worst + other.worst),
            by_week=_sum(self.by_week, other.by_week),
            recorded=_pooled(self.recorded, other.recorded),
        )


def _sum(first: Integers | None, second: Integers | None) -> Integers | None:
    return None if first is None or second is None else first + second


def _pooled(first: Floats | None, second: Floats | None) -> Floats | None:
    if first is None or second is None:
        return None
    extremes = np.fmin(first[2], second[2]), np.fmax(first[3], second[3])
    return np.array([*(first[:2] + second[:2]), *extremes])


def _bin_recorded(traces: Traces, bins: Integers) -> Floats | None:
    firsts, rows = np.flatnonzero(np.diff(bins, prepend=-1)), []
    for name in traces.units:
        values = traces.signals[name]
        is_known = np.isfinite(values)
        known = np.where(is_known, values, np.nan)
        parts = (
            (np.add, is_known * 1.0),
            (np.add, np.nan_to_num(known)),
            (np.fmin, known),
            (np.fmax, known),
        )
        rows.append([pool.reduceat(pool.reduce(each, axis=1), firsts) for pool, each in parts])
    return np.array(rows).swapaxes(0, 1) if rows else None


@dataclass(frozen=True, eq=False)
class TraceSummary:
    arms: Mapping[tuple[str, str], ArmTraces] = field(default_factory=dict)  # (model, controller)

    def to_bytes(self) -> bytes:
        """Return a NumPy archive without pickles. Equal summaries give equal bytes."""
        content, arms = io.BytesIO(), []
        with zipfile.ZipFile(content, "w") as archive:
            for i, (key, arm) in enumerate(sorted(self.arms.items())):
                facts: dict[str, Any] = vars(arm) | {
                    "key": key,
                    "worst": [vars(run) for run in arm.worst],
                }
                if facts.pop("recorded") is None:
                    del facts["units"]
                else:
                    facts["recorded"] = np.asarray(arm.recorded).tolist()
                for name in _COUNTS:
                    if (counts := facts.pop(name)) is None:
                        continue
                    array = io.BytesIO()
                    np.save(array, counts.astype(np.min_scalar_type(counts.max())))
                    _add(archive, f"{name}_{i}.npy", array.getvalue())
                arms.append(facts)
            index = {"format_version": FORMAT_VERSION, "arms": arms}
            _add(archive, "index.json", json.dumps(index).encode())
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, source: object = "The summary of the traces") -> Self:
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                index, arms = json.loads(archive["index.json"]), {}
                refuse_newer(index["format_version"], FORMAT_VERSION, source)
                for i, facts in enumerate(index["arms"]):
                    model, controller = facts.pop("key")
                    facts["worst"] = tuple(WorstRun(**run) for run in facts["worst"])
                    for name in (name for name in _COUNTS if f"{name}_{i}" in archive):
                        facts[name] = archive[f"{name}_{i}"].astype(np.int64)
                    if "recorded" in facts:
                        facts["recorded"] = np.array(facts["recorded"], dtype=float)
                    arms[model, controller] = ArmTraces(**facts)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{source} is damaged. Run the trial again.") from error
        return cls(arms)


def summarise_traces(
    traces: Traces,
    outcomes: pd.DataFrame,
    *,
    model: str,
    controller: str,
    scoring: Scoring = WHOLE_RUN,
) -> TraceSummary:
    """Summarise one chunk. `outcomes` is its `score`, with `patient` and `repeat` columns added."""
    glucose = traces.signals[scoring.signal]
    lived, limit = samples_lived(traces, scoring.signal), limit_crossed_mg_dl(traces)
    minutes = np.arange(len(glucose)) * traces.interval_min
    window = scoring.window(len(glucose), traces.interval_min)

    bin_min = _bin_width_min(len(glucose), traces.interval_min)
    time_bins = minutes // bin_min
    day_bins = np.full(len(glucose), -1)
    day_bins[window] = (minutes[window] + traces.start_minute_of_day) % DAY_MIN // DAY_BIN_MIN
    arm = ArmTraces(
        interval_min=int(traces.interval_min),
        start_minute_of_day=int(traces.start_minute_of_day),
        n_samples=len(glucose),
        bin_min=bin_min,
        over_time=count_levels(glucose, lived, limit, time_bins, time_bins[-1] + 1),
        over_day=count_levels(glucose, lived, limit, day_bins, N_DAY_BINS),
        worst=worst_runs(traces, outcomes, scoring, lived),
        by_week=_count_weeks(traces, scoring.signal),
        units=traces.units,
        recorded=_bin_recorded(traces, time_bins),
    )
    return TraceSummary({(model, controller): arm})


def _count_weeks(traces: Traces, signal: str) -> Integers | None:
    n_samples, n_runs = traces.signals[signal].shape
    is_long = n_samples * traces.interval_min >= FEWEST_WEEKS * WEEK_DAYS * DAY_MIN
    if not (is_long and {"long_acting_u", "carbs_g"} <= traces.signals.keys()):
        return None
    means = weekly_means(traces, signal).reshape(-1, n_runs)
    rows, lived = np.arange(len(means)), np.full(n_runs, len(means))
    return count_levels(means, lived, np.zeros(n_runs), rows, len(rows))


def merge(summaries: Iterable[TraceSummary]) -> TraceSummary:
    arms: dict[tuple[str, str], ArmTraces] = {}
    for each in summaries:
        for key, arm in each.arms.items():
            arms[key] = arms[key] + arm if key in arms else arm
    return TraceSummary(arms)


def _bin_width_min(n_samples: int, interval_min: int) -> int:
    least = n_samples * interval_min / _MOST_BINS
    fitting = (width for width in _BIN_WIDTHS_MIN if width >= least and width % interval_min == 0)
    return next(fitting, DAY_MIN * int(np.ceil(least / DAY_MIN)))


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    # A bare ZipInfo has a fixed date.
    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
