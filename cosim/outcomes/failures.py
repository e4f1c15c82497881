"""How a failed run is scored: from its failure on, it stays at the limit that it crossed."""

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL, Traces


def samples_lived(traces: Traces, signal: str) -> Integers:
    """Return, for each run, the number of samples before it failed."""
    # A sensor may have been silent just before the failure. Plasma glucose never is.
    glucose = traces.signals.get("plasma_glucose_mg_dl", traces.signals[signal])
    lived = np.full(glucose.shape[1], len(glucose))
    failed = np.flatnonzero(traces.failed)
    known = ~np.isnan(glucose[::-1, failed])
    lived[failed] = np.where(known.any(axis=0), len(glucose) - known.argmax(axis=0), 0)
    return lived


def limit_crossed_mg_dl(traces: Traces) -> Floats:
    return np.where(traces.failed < 0, LOWEST_MG_DL, HIGHEST_MG_DL)
