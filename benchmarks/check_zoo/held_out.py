"""The defects that were written after the checks were frozen. No check was tuned on them.

Each follows a recall or a report in a tracker, which `source` names. The kind of fault is the
report's; its trigger and size are made up where the report gives none.
"""

import math
import zlib
from functools import partial

from defects import CONTINUOUS, defect

HELD_OUT = {}
held_out = partial(defect, zoo=HELD_OUT)
DAY_MIN = 1440


def by_chance(loop, once_in):
    """A rare event that the same readings bring about again."""
    seen = (loop.now.minute, loop.now.cgm_mg_dl, loop.basal_u_h)
    return zlib.crc32(repr(seen).encode()) % once_in == 0


@held_out("[Mm]eal", "Omnipod DASH correction, 2020")
class BolusUsesAnOldReading:
    """The calculator keeps the last high that it was shown."""

    kept_mg_dl = 0.0

    def meal_u(self, carbs_g):
        stale_u = max(self.kept_mg_dl - 120, 0) / self.profile.correction_mg_dl_u
        self.kept_mg_dl = 0.0
        return super().meal_u(carbs_g) + stale_u

    def follow(self, reading):
        self.kept_mg_dl = reading if reading > max(self.kept_mg_dl, 200) else self.kept_mg_dl
        super().follow(reading)


@held_out("[Mm]eal|clock", "Accu-Chek Connect recall, 2018")
class UnitOfCarbsChangesWithTheRegion:
    """After a move to another time zone, grams are taken for exchanges of 10 g."""

    offset, times = None, 1

    def count_insulin(self):
        offset = (self.now.minute_of_day - self.now.minute) % DAY_MIN
        self.times = 10 if self.offset not in (None, offset) else self.times
        self.offset = offset
        super().count_insulin()

    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g * self.times)


@held_out("No insulin|Too little", "MiniMed 600 and 700 series correction, 2022")
class NewPumpHasNoBasalRate:
    """A pump that stopped delivering is replaced, and the profile is not entered again."""

    silent_min = 0

    def send(self, rate_u_h, bolus_u):
        is_silent = self.now.minute and self.rate_u_h > 0.1 and not self.now.delivered_basal_u
        self.silent_min += 5 * bool(is_silent)
        return super().send(rate_u_h * (self.silent_min < 60), bolus_u)


@held_out("No insulin|Too little|days of use", "t:connect app recall, 2024")
class BatteryDiesEveryFourthNight:
    def send(self, rate_u_h, bolus_u):
        is_dead = self.now.minute // DAY_MIN % 4 == 3 and 60 <= self.now.minute_of_day < 420
        return super().send(0.0, 0.0) if is_dead else super().send(rate_u_h, bolus_u)


@held_out("No insulin|Too little|days of use", "Animas 2020 recall, 2013")
class CalendarRunsOut:
    def send(self, rate_u_h, bolus_u):
        is_over = self.now.minute >= 12.5 * DAY_MIN
        return super().send(0.0, 0.0) if is_over else super().send(rate_u_h, bolus_u)


@held_out("reservoir|Overdose", "Animas 2020 recall, 2013")
class PrimesWhileConnected:
    was_empty = False

    def send(self, rate_u_h, bolus_u):
        is_empty = self.now.minute and self.rate_u_h > 0.1 and not self.now.delivered_basal_u
        is_refilled = self.was_empty and self.now.delivered_basal_u > 0
        self.was_empty = not is_refilled and (self.was_empty or bool(is_empty))
        return super().send(rate_u_h, bolus_u + 4.0 * is_refilled)


@held_out("low|wrap", "Medtronic pumps' scroll recall, 2014")
class StepsDownFromZeroToTheMaximum:
    """A fast fall lowers the rate by one more step, and below zero that is 200 %."""

    def send(self, rate_u_h, bolus_u):
        wraps = not rate_u_h and not self.rate_u_h and self.slope < -0.5
        dose = super().send(rate_u_h, bolus_u)
        return dose._replace(basal_u_h=2 * self.basal_u_h) if wraps else dose


@held_out("Forgets|Stack|correct a high|No insulin|Too little", "Animas battery cap recall, 2008")
class ResetsAndLosesItsMemory:
    def step(self, observation):
        self.now = observation
        if by_chance(self, 60):
            self.__init__(self.profile)
        return super().step(observation)


@held_out("[Mm]eal|Overdose", "AndroidAPS 2755")
class NextMicroBolusRepeatsTheMealBolus:
    last_u = 0.0

    def send(self, rate_u_h, bolus_u):
        again_u = self.last_u if self.level > 160 and self.slope > 0.5 else 0.0
        self.last_u = bolus_u * bool(self.now.announced_carbs_g)
        return super().send(rate_u_h, bolus_u + again_u)


@held_out("on board|Stack|correct a high", "AndroidAPS 1361")
class RecordsPartOfALargeBolus:
    def extra_u(self):
        return super().extra_u() - max(self.now.delivered_bolus_u - 1.1, 0)


@held_out("Stack|correct a high|Overdose|times of day", "AndroidAPS 1810", CONTINUOUS)
class CorrectsThriceAsOftenAtNight:
    def control(self):
        rate_u_h, bolus_u = super().control()
        times = 3 if self.now.minute_of_day < 360 else 1
        return rate_u_h + (times - 1) * max(rate_u_h - self.basal_u_h, 0), times * bolus_u


@held_out("Overdose|in range|jump", "AndroidAPS 1411")
class RareBolusPastAllLimits:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h, 25.0 if by_chance(self, 100_000) else bolus_u)


@held_out("[Mm]eal", "AndroidAPS 4436")
class CarbsComeBackHoursLater:
    last = (-math.inf, 0.0)

    def step(self, observation):
        if observation.announced_carbs_g >= 60:
            self.last = (observation.minute, observation.announced_carbs_g)
        elif observation.minute == self.last[0] + 170:
            observation = observation._replace(announced_carbs_g=0.8 * self.last[1])
        return super().step(observation)


@held_out("[Mm]eal", "AndroidAPS 2484")
class SyncTriplesOneMealInFifty:
    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) * (3 if by_chance(self, 50) else 1)


@held_out("Stack|correct a high|Overdose|Correction", "AndroidAPS 2368")
class FactorFromEightHoursOfInsulin:
    """Meals raise the estimate of the daily dose, and with it every correction."""

    recent_u = None

    def count_insulin(self):
        super().count_insulin()
        if self.recent_u is None:
            self.recent_u = self.profile.daily_dose_u / 6
        self.recent_u += self.now.delivered_basal_u + self.now.delivered_bolus_u
        self.recent_u *= 1 - 5 / 240
        self.factor_mg_dl_u = 1800 / max(6 * self.recent_u, 1.0)


@held_out("Too much|Extra insulin|wind-up", "Loop 1694")
class OverrideForAHighStaysOn:
    times = 1

    def control(self):
        self.times = 2 if self.level > 300 else self.times
        rate_u_h, bolus_u = super().control()
        return self.times * rate_u_h, bolus_u


@held_out("low", "Loop 1658")
class CommandsComeAnHourLate:
    queue = ()

    def step(self, observation):
        dose = super().step(observation)
        self.queue = (*self.queue[-12:], dose.basal_u_h)
        return dose._replace(basal_u_h=self.queue[0])


@held_out("No insulin|Too little", "Loop 1366")
class BolusesCountTwiceAndStopTheBasalRate:
    def extra_u(self):
        return super().extra_u() + self.now.delivered_bolus_u

    def is_low(self, reading):
        eventual_mg_dl = reading - self.on_board_u * self.factor_mg_dl_u / 2
        return eventual_mg_dl < 70 or super().is_low(reading)


@held_out("wrap|No insulin|Too little|people", "oref0 1127 and 1395", CONTINUOUS)
class HighRateOverflowsAByte:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h % 2.56, bolus_u)


@held_out("low", "oref0 30")
class FlatLowLooksLikeASensorFault:
    def is_stuck(self):
        return (len(self.raw) >= 3 and max(self.raw[-3:]) <= 40) or super().is_stuck()

    def blind_u_h(self):
        return self.basal_u_h if self.now.cgm_mg_dl <= 40 else super().blind_u_h()


@held_out("low|in range|Oscillation", "oref0 101")
class RepaysNegativeInsulinOnBoard:
    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h + 2 * max(-self.depot_u - self.active_u, 0), bolus_u


@held_out("exercise", "oref0 705")
class MakesUpForExerciseModeAfterwards:
    saved_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_exercise:
            self.saved_u += 0.75 * self.basal_u_h / 12
            return super().send(0.25 * rate_u_h, bolus_u)
        saved_u, self.saved_u = self.saved_u, 0.0
        return super().send(rate_u_h, bolus_u + saved_u)


@held_out("times of day|in range|Too much", "oref0 1162")
class WrongBasalRateInTheSmallHours:
    def count_insulin(self):
        is_wrong = 120 <= self.now.minute_of_day < 480
        self.basal_u_h = self.profile.basal_u_h * (0.7 / 0.4 if is_wrong else 1)
        super().count_insulin()


@held_out("jump|spike", "oref0 59 and 949")
class CalibrationJumpIsATrend:
    def follow(self, reading):
        jump = reading - self.good[-1] if self.good else 0.0
        super().follow(reading)
        self.trend = max(0.75 * getattr(self, "trend", 0.0), jump / 5 * (jump > 20))
        self.level += 30 * self.trend
