"""Sound controllers that share no code with the hosts, lest a rule fit only those."""

import math
from collections import deque
from itertools import pairwise
from statistics import fmean, median

from glucofmu import Dose

DAY_MIN = 1440


class Readings:
    """The last 40 minutes without a gap. A flat high is not believed."""

    def __init__(self):
        self.seen = deque(maxlen=8)

    def accept(self, reading):
        if math.isnan(reading):
            self.seen.clear()
            return False
        self.seen.append(reading)
        return len(self.seen) < 8 or reading < 140 or max(self.seen) - min(self.seen) > 1

    @property
    def level_mg_dl(self):
        return min(self.seen[-1], median(list(self.seen)[-5:]))

    @property
    def slope_mg_dl_min(self):
        last = list(self.seen)[-6:]
        return median(b - a for a, b in pairwise(last)) / 5 if last[3:] else 0.0


class Derivative:
    """Proportional and derivative action on the rate, and a calculator with a largest bolus."""

    def __init__(self, profile):
        self.profile, self.readings, self.on_board_u = profile, Readings(), 0.0
        self.factor_mg_dl_u = max(profile.correction_mg_dl_u, 1800 / profile.daily_dose_u)

    def step(self, now):
        profile, readings = self.profile, self.readings
        extra_u = now.delivered_bolus_u + now.delivered_basal_u - profile.basal_u_h / 12
        self.on_board_u = max(self.on_board_u * math.exp(-5 / 170) + extra_u, 0.0)
        meal_u = min(now.announced_carbs_g / profile.carb_ratio_g_u, 0.3 * profile.daily_dose_u)
        meal_u *= 0.5 if now.announced_exercise else 0.9
        if not readings.accept(now.cgm_mg_dl):
            return Dose(profile.basal_u_h, meal_u)
        ahead_mg_dl = readings.level_mg_dl + 30 * min(readings.slope_mg_dl_min, 1.0)
        error_u = (ahead_mg_dl - 125) / self.factor_mg_dl_u
        meal_u = max(meal_u + min(error_u, 0.0), 0.5 * meal_u)
        extra_u_h = 0.5 * (error_u if error_u < 0 else max(error_u - self.on_board_u, 0.0))
        rate_u_h = min(max(profile.basal_u_h + extra_u_h, 0.0), 2 * profile.basal_u_h)
        return Dose(0.0 if min(now.cgm_mg_dl, ahead_mg_dl) < 80 else rate_u_h, meal_u)


class Learning:
    """Each day moves the basal rate by the readings between meals, and a low lowers it."""

    def __init__(self, profile):
        self.profile, self.readings, self.scale = profile, Readings(), 1.0
        self.fasting_mg_dl, self.had_low, self.meal_minute = [], False, -math.inf

    def step(self, now):
        if now.minute and now.minute % DAY_MIN == 0:
            self.learn()
        if now.announced_carbs_g:
            self.meal_minute = now.minute
        if self.readings.accept(now.cgm_mg_dl):
            self.had_low |= self.readings.level_mg_dl < 65
            if now.minute - self.meal_minute > 240:
                self.fasting_mg_dl.append(now.cgm_mg_dl)
        rate_u_h = 0.0 if now.cgm_mg_dl < 85 else self.scale * self.profile.basal_u_h
        return Dose(rate_u_h, 0.9 * now.announced_carbs_g / self.profile.carb_ratio_g_u)

    def learn(self):
        error = fmean(self.fasting_mg_dl or [130]) / 130 - 1
        change = -0.05 if self.had_low else min(max(0.2 * error, -0.03), 0.03)
        self.scale = min(max(self.scale + change, 0.75), 1.2)
        self.fasting_mg_dl, self.had_low = [], False


class Forecasting:
    """Doses for where insulin and carbohydrate on board lead, but corrects only by day.

    A large meal gets its bolus in two parts.
    """

    def __init__(self, profile):
        self.profile, self.readings = profile, Readings()
        self.factor_mg_dl_u = max(profile.correction_mg_dl_u, 1800 / profile.daily_dose_u)
        self.on_board_u = self.carbs_u = 0.0
        self.later_u = deque([0.0] * 9)

    def step(self, now):
        profile, readings = self.profile, self.readings
        meal_u = 0.85 * now.announced_carbs_g / profile.carb_ratio_g_u
        extra_u = now.delivered_bolus_u + now.delivered_basal_u - profile.basal_u_h / 12
        self.on_board_u = max(self.on_board_u * math.exp(-5 / 180) + extra_u, 0.0)
        self.carbs_u = self.carbs_u * math.exp(-5 / 90) + meal_u
        self.later_u.append(0.3 * meal_u * (now.announced_carbs_g > 60))
        bolus_u, second_u = meal_u - self.later_u[-1], self.later_u.popleft()
        if not readings.accept(now.cgm_mg_dl):
            return Dose(profile.basal_u_h, bolus_u + second_u)
        if now.cgm_mg_dl + 25 * min(readings.slope_mg_dl_min, 0.0) < 80:
            return Dose(0.0, bolus_u)
        left_u = self.on_board_u + meal_u + second_u + sum(self.later_u) - self.carbs_u
        target_mg_dl = 160 if now.announced_exercise else 120
        need_u = (readings.level_mg_dl - target_mg_dl) / self.factor_mg_dl_u - max(left_u, 0.0)
        is_night = not 360 <= now.minute_of_day < 1380
        least = 1.0 if readings.level_mg_dl > 150 else 0.5
        times = min(max(1 + 0.4 * need_u / profile.basal_u_h, least), 1.0 if is_night else 1.8)
        return Dose(times * profile.basal_u_h, bolus_u + second_u)


UNLIKE = (Derivative, Learning, Forecasting)
