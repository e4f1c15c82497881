"""The consensus glucose ranges (Battelino 2019) and the CVGA grid (Magni 2008), in mg/dL."""

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Floats, Integers

VERY_LOW, LOW, TIGHT, HIGH, VERY_HIGH = 54.0, 70.0, 140.0, 180.0, 250.0
MG_DL_PER_MMOL_L = 18.016  # From the molar mass of glucose.

CVGA_LOWS = (110.0, 90.0, 70.0, 50.0)  # Grid lines of the 2.5th percentile, left to right.
CVGA_HIGHS = (110.0, 180.0, 300.0, 400.0)  # Those of the 97.5th, bottom to top.
CVGA_ZONES = ("A", "lower B", "lower C", "upper B", "B", "lower D", "upper C", "upper D", "E")


def kovatchev_scale(glucose_mg_dl: Floats) -> Floats:
    """Return the symmetric scale of Kovatchev 1997. The risk is 10 times its square."""
    return 1.509 * (np.log(glucose_mg_dl) ** 1.084 - 5.381)


def cvga_cell(low_mg_dl: Floats, high_mg_dl: Floats) -> Integers:
    """Return the place in `CVGA_ZONES` of each pair of 2.5th and 97.5th percentiles."""
    column = np.digitize(low_mg_dl, CVGA_LOWS[1:3], right=True)
    return 3 * np.digitize(high_mg_dl, CVGA_HIGHS[1:3]) + column


def cvga_zone(low_mg_dl: Floats, high_mg_dl: Floats) -> NDArray[np.object_]:
    zones = np.array(CVGA_ZONES, dtype=object)[cvga_cell(low_mg_dl, high_mg_dl)]
    return np.where(np.isnan(low_mg_dl), "", zones)


def uncapped_gri(tbr54: Floats, tbr70: Floats, tar180: Floats, tar250: Floats) -> Floats:
    """Return the glycaemia risk index (Klonoff 2023) before its cap at 100."""
    return 3.0 * tbr54 + 2.4 * (tbr70 - tbr54) + 1.6 * tar250 + 0.8 * (tar180 - tar250)
