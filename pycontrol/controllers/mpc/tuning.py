"""The constants of the MPC, found by a search on sampled patients of five models and rounded."""

from typing import NamedTuple


class Tuning(NamedTuple):
    # The model's time constants.
    insulin_min: float = 56.0  # Each of three stages.
    gut_min: float = 44.0  # Each of two stages.
    glucose_min: float = 1000.0
    surprise_min: float = 60.0

    # Its scale.
    correction_weight: float = 0.45  # Of the correction factor, against the 1800 rule.
    potency: float = 1.35  # A unit's whole effect exceeds the deepest fall that it causes.
    carb_effect: float = 1.25  # Of a meal, relative to its bolus.

    # The filter. Each noise is a variance per minute, relative to that of a reading.
    glucose_noise: float = 0.03
    surprise_noise: float = 8e-3
    offset_noise: float = 1.2e-6
    largest_error_mg_dl: float = 15.0
    largest_offset_mg_dl_min: float = 0.5

    # The cost.
    zone_low_mg_dl: float = 100.0
    zone_high_mg_dl: float = 115.0
    move_cost: float = 0.007
    later_move_cost: float = 1.6

    # The constraints.
    max_basal_multiple: float = 3.5
    floor_mg_dl: float = 85.0
    surprise_doubt: float = 0.6  # The shares of an unexplained rise and of a meal that the floor
    carb_doubt: float = 0.035  # does not count on,
    relief: float = 0.5  # and the share of basal insulin that it expects to be withheld later.
    on_board_mg_dl: float = 60.0  # Insulin on board beyond what meals need, inside the zone,
    on_board_slope: float = 0.8  # and for each mg/dL above it.
    caution_per_min: float = 0.08  # Rise of zone and floor for each mg/dL that a reading is low.

    # The meal bolus.
    meal_share: float = 0.7  # The rest follows through the rate, if glucose does rise.
    bolus_raise: float = 0.13  # Share of an expected excess that is added.
    bolus_cut: float = 1.0  # Share of an expected shortfall that is taken off.
    largest_bolus_mg_dl: float = 250.0  # Bounds the harm if the meal is not eaten.
