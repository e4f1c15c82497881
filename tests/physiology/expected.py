"""Plasma glucose in mg/dL from an independent adaptive solution, for the tests and the plots."""

from pathlib import Path

import pandas as pd

TIMES = [30, 60, 120, 240, 360, 720]

# Rows: 50 g; 1 U; 50 g with 4 U.
HOVORKA = {
    2004: [
        [171.27, 236.21, 297.94, 279.51, 237.55, 173.24],
        [117.48, 105.37, 74.96, 65.27, 75.70, 92.45],
        [159.82, 165.17, 98.87, 41.86, 56.95, 88.03],
    ],
    2010: [
        [172.54, 232.05, 265.79, 211.52, 173.52, 142.65],
        [119.28, 115.37, 103.47, 93.19, 96.09, 109.16],
        [169.41, 210.84, 194.05, 130.33, 111.14, 110.82],
    ],
}
# Rows: 50 g; 1 U.
BERGMAN = [
    [202.83, 257.85, 342.86, 360.62, 306.97, 204.78],
    [171.71, 169.39, 157.80, 138.65, 138.27, 159.76],
]
# One value for each subject, from 120 mg/dL. The meal is 50 g, at a carb ratio of 450/daily dose.
MVP = {
    "daily dose": [50, 43, 30, 65, 42, 21, 40, 30, 50, 34],
    "basal": [1.3210, 0.4943, 0.6381, 2.3517, 0.3010, 0.3438, 0.9229, 0.9538, 0.8600, 0.5277],
    "meal, 60": [154.27, 130.50, 157.11, 161.41, 218.53, 359.33, 187.59, 272.39, 183.02, 222.70],
    "meal, 240": [93.19, 169.79, 118.46, 112.41, 178.92, 142.42, 88.71, 92.42, 120.32, 102.44],
    "1 U, 180": [107.51, 115.64, 102.31, 115.26, 114.00, 93.73, 106.74, 102.90, 112.71, 101.79],
}

ORAL_TIMES = [30, 60, 120, 180, 300]
SORENSEN_ORAL = pd.read_csv(
    Path(__file__).parents[1] / "data" / "sorensen_oral_loads.csv", index_col=["subject", "grams"]
)
SORENSEN_SUBJECTS = {
    "healthy": ("sorensen-healthy", {}),
    "T1D": ("sorensen-t1d", {}),
    "T2D-S": ("sorensen-t2d", {}),
    "T2D-R": ("sorensen-t2d", {"resistantCurves": 1}),
}

# The curves for 100 g that Panunzi et al. (2020) distribute with their code, interpolated.
PANUNZI = {
    "minute": [0, 15, 30, 60, 90, 120, 180, 240],
    "blood glucose": [75, 100, 122, 110, 92, 83, 65, 64],  # 0.84 times plasma glucose.
    "insulin": [13, 55, 87, 96, 84, 70, 33, 15],
}
