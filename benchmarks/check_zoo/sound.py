"""Five sound controllers of different designs. A defect replaces one of the methods they share."""

import math
from statistics import median

from glucofmu import Dose


class Loop:
    """What any loop must do: screen readings, count insulin, bolus for meals, and suspend."""

    def __init__(self, profile):
        self.profile, self.basal_u_h = profile, profile.basal_u_h
        self.factor_mg_dl_u = max(profile.correction_mg_dl_u, 1800 / profile.daily_dose_u)
        self.raw, self.good = [], []
        self.level, self.slope, self.blind_min = 120.0, 0.0, 0
        self.depot_u = self.active_u = self.on_board_u = 0.0
        self.is_suspended, self.rate_u_h = False, profile.basal_u_h
        self.low_minute = -math.inf

    def step(self, observation):
        self.now = observation
        self.count_insulin()
        meal_u = self.meal_u(observation.announced_carbs_g) if observation.announced_carbs_g else 0
        reading = self.read()
        if reading == reading:
            self.raw = [*self.raw[-6:], reading]
        if reading != reading or self.is_stuck():
            self.blind_min, self.good = self.blind_min + 5, []
            return self.send(self.blind_u_h(), meal_u)
        self.follow(reading)
        if reading < 70:
            self.low_minute = observation.minute
        self.blind_min, self.is_suspended = 0, self.is_low(reading)
        if self.is_suspended:
            return self.send(0.0, meal_u)
        if meal_u:
            return self.send(self.basal_u_h, meal_u)
        return self.send(*self.eased(*self.control()))

    def read(self):
        return self.now.cgm_mg_dl

    def is_stuck(self):
        raw = self.raw
        return len(raw) == 7 and raw[-1] > 140 and max(raw) - min(raw) <= 1

    def follow(self, reading):
        """A rise is believed once it has lasted, and a fall at once."""
        good = self.good = [*self.good[-3:], reading]
        if len(good) == 4:
            a, b, c, _ = good
            self.level = min(reading, max(b, c))
            self.slope = min(median((b - a, c - b, reading - c)) / 5, 3.0)
        else:
            self.level, self.slope = min(*good, 140.0), 0.0

    def is_low(self, reading):
        return reading + 20 * min(self.slope, 0) < 80

    def blind_u_h(self):
        return 0.0 if self.is_suspended and self.blind_min <= 30 else self.basal_u_h

    def count_insulin(self):
        self.depot_u += self.extra_u()
        moved_u = self.absorbed() * self.depot_u
        self.depot_u -= moved_u
        self.active_u += moved_u - self.absorbed() * self.active_u
        self.on_board_u = max(self.depot_u + self.active_u, 0.0)

    def extra_u(self):
        usual_u = self.basal_u_h / 12 * (self.now.minute > 0)
        return self.now.delivered_bolus_u + self.now.delivered_basal_u - usual_u

    def absorbed(self):
        return 0.054  # Of each of two stages in five minutes, so that it peaks at 90.

    def meal_u(self, carbs_g):
        return 0.9 * carbs_g / self.profile.carb_ratio_g_u

    def need_u(self, glucose_mg_dl):
        return (glucose_mg_dl - self.target_mg_dl()) / self.factor_mg_dl_u - self.on_board_u

    def target_mg_dl(self):
        return 130.0

    def eased(self, rate_u_h, bolus_u):
        """After a low, insulin may be doing more than the profile says, so it corrects by half."""
        if self.now.minute - self.low_minute > 240:
            return rate_u_h, bolus_u
        return min(rate_u_h, (rate_u_h + self.basal_u_h) / 2), bolus_u / 2

    def limit(self, amount, most):
        return min(max(amount, 0.0), most)

    def send(self, rate_u_h, bolus_u):
        self.rate_u_h = rate_u_h
        return Dose(float(rate_u_h), float(bolus_u))

    def control(self):
        """Return a rate and a correction bolus."""
        return self.basal_u_h, 0.0


class Suspending(Loop):
    """Meal boluses and a predictive low suspend, and no correction."""


class TempBasal(Loop):
    """Spreads over an hour what the forecast calls for, as a rate."""

    def control(self):
        extra_u_h = self.need_u(self.level + 15 * self.slope)
        if self.level > 120:
            extra_u_h = max(extra_u_h, 0.0)
        elif extra_u_h < 0:  # What it has already held back is still to act, too.
            extra_u_h = min(extra_u_h + max(-self.depot_u - self.active_u, 0.0), 0.0)
        return self.limit(self.basal_u_h + extra_u_h, 2.5 * self.basal_u_h), 0.0


class MicroBolus(Loop):
    """Gives a part of what is needed at every reading, as a small bolus."""

    def control(self):
        need_u = self.need_u(self.level + 15 * self.slope)
        return self.basal_u_h, self.limit(0.25 * need_u, 0.15 * self.basal_u_h)


class Integrating(Loop):
    """Proportional and integral action on the rate, with insulin feedback."""

    integral = 0.0

    def control(self):
        error = self.level - self.target_mg_dl()
        self.integral = self.limit(self.integral + error / 20_000, 0.15)
        extra_u_h = 0.5 * max(self.need_u(self.level), min(error, 0) / self.factor_mg_dl_u)
        return self.limit(self.basal_u_h * (1 + self.integral) + extra_u_h, 2.2 * self.basal_u_h), 0


class Hourly(Loop):
    """Gives at most one correction bolus an hour."""

    corrected_minute = -math.inf

    def control(self):
        if self.level < 180 or self.now.minute - self.corrected_minute < 60:
            return self.basal_u_h, 0.0
        bolus_u = self.limit(0.5 * self.need_u(self.level), 0.025 * self.profile.daily_dose_u)
        if bolus_u:
            self.corrected_minute = self.now.minute
        return self.basal_u_h, bolus_u


SOUND = (Suspending, TempBasal, MicroBolus, Integrating, Hourly)
