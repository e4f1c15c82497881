"""The constants of the MPC."""

from typing import NamedTuple


class Tuning(NamedTuple):
    insulin_min: float = 45.0
    gut_min: float = 45.0
    glucose_min: float = 400.0
    surprise_min: float = 45.0
    glucose_noise: float = 0.03
    surprise_noise: float = 5e-4
    offset_noise: float = 2e-6
    largest_error_mg_dl: float = 25.0
    largest_offset_mg_dl_min: float = 0.3
    correction_weight: float = 0.5
    potency: float = 1.2
    carb_effect: float = 1.0
    move_cost: float = 0.5
    later_move_cost: float = 0.5
    surprise_doubt: float = 0.5
    carb_doubt: float = 0.15
    relief: float = 0.5
    on_board_mg_dl: float = 80.0
    on_board_slope: float = 0.7
    bolus_raise: float = 0.2
    bolus_cut: float = 0.5
    caution_per_min: float = 0.02
    zone_low_mg_dl: float = 105.0
    zone_high_mg_dl: float = 120.0
    floor_mg_dl: float = 80.0
    meal_share: float = 0.7
    max_basal_multiple: float = 8.0
