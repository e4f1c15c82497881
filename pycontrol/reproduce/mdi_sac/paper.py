"""Table 2 of Jaloli and Cescon (2023): means over ten adults, some with their SD."""

from pycontrol.reproduce.tables import Quoted

CITATION = "Jaloli and Cescon (2023), BioMedInformatics 3(2):422."
COLUMNS = (
    *("min_mg_dl", "max_mg_dl", "mean_mg_dl", "tir"),
    *("tbr70", "tbr54", "tar180", "tar250", "bolus_u_day"),
)


def _row(*figures: float | tuple[float, float]) -> Quoted:
    return dict(zip(COLUMNS, figures, strict=True))


# fmt: off
OPEN_LOOP = {
    "mdi-a": _row(84.46, (273.07, 131.21), (145.34, 57.26), (63.77, 27.90),
                  11.36, 7.70, 24.86, 5.22, (17.92, 5.62)),
    "mdi-b": _row(83.93, (267.74, 126.51), (143.62, 55.72), (64.82, 28.06),
                  11.78, 7.82, 23.39, 4.64, (18.50, 5.81)),
    "mdi-c": _row(105.66, (278.04, 86.77), (171.63, 49.30), (58.45, 27.53),
                  3.53, 1.20, 38.00, 8.60, (17.92, 5.62)),
}
AGENT = {
    "mdi-a": _row(69.06, (179.20, 18.62), (115.18, 7.93), (91.72, 9.27),
                  5.68, 1.10, 2.58, 0, (30.71, 31.47)),
    "mdi-b": _row(69.74, (181.92, 18.99), (115.28, 8.11), (92.29, 9.15),
                  5.49, 0.88, 2.21, 0, (30.66, 31.31)),
    "mdi-c": _row(97.24, (209.83, 26.26), (143.94, 23.81), (81.45, 26.40),
                  0.026, 0, 18.51, 0.24, (32.08, 31.28)),
}
# fmt: on
