"""Fifty defects that were written without sight of the checks, in the manner of `defects.py`.

A source reports the same kind of fault; triggers and sizes are made up. Once a check has been
changed with them in view, they move to `defects.py`.
"""

import math
from functools import partial

from defects import CONTINUOUS, DAY_MIN, IN_A_LOW, STACKING, TOO_LITTLE, by_chance, defect
from sound import Hourly, Integrating, MicroBolus, Suspending, TempBasal

HELD_OUT = {}
held_out = partial(defect, zoo=HELD_OUT)
MIXED = (Suspending, Integrating, Hourly)
SPREAD = (Suspending, TempBasal, MicroBolus)
MEAL = "[Mm]eal"


@held_out(IN_A_LOW, "AndroidAPS 1265", MIXED)
class ProfileWriteCancelsTheZeroRate:
    """The profile is written every three hours, which ends a suspension unbeknown to the loop."""

    is_cancelled = False

    def send(self, rate_u_h, bolus_u):
        is_written = self.now.minute_of_day % 180 < 5
        self.is_cancelled = not rate_u_h and (self.is_cancelled or is_written)
        return super().send(self.basal_u_h if self.is_cancelled else rate_u_h, bolus_u)


@held_out(f"after a low|{TOO_LITTLE}", "AndroidAPS 1629", SPREAD)
class ZeroRateCannotBeCancelled:
    """One resume in ten fails, and the zero rate runs for eight more hours."""

    until, was_zero = 0, False

    def send(self, rate_u_h, bolus_u):
        if self.was_zero and rate_u_h and by_chance(self, 10):
            self.until = self.now.minute + 480
        self.was_zero = self.is_suspended
        return super().send(rate_u_h * (self.now.minute >= self.until), bolus_u)


@held_out(MEAL, "AndroidAPS 3030")
class CalculatorKeepsTheRatioOfAnEndedProfile:
    """A high brings a 160 % profile for a while. The next meal gets it, however much later."""

    times = 1.0

    def follow(self, reading):
        super().follow(reading)
        self.times = 1.6 if self.level > 230 else self.times

    def meal_u(self, carbs_g):
        times, self.times = self.times, 1.0
        return times * super().meal_u(carbs_g)


@held_out(f"{MEAL}|after a low", "AndroidAPS 1767", MIXED)
class MealBolusAddsTheWithheldBasal:
    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) + max(-self.depot_u - self.active_u, 0.0)


@held_out(MEAL, "AndroidAPS 2159", SPREAD)
class CarbsOnBoardDecayOnlyWhileRising:
    """What seems unabsorbed is covered again with the next meal."""

    carbs_g = 0.0

    def follow(self, reading):
        super().follow(reading)
        self.carbs_g = max(self.carbs_g - 1.5 * max(self.slope, 0), 0.0)

    def meal_u(self, carbs_g):
        left_g, self.carbs_g = self.carbs_g, carbs_g
        return super().meal_u(carbs_g + left_g)


@held_out(f"{TOO_LITTLE}|people|profile", "oref0 785")
class ZeroRateForABolusTooSmallToGive:
    """Above target, boluses of half an hour's basal replace the rate, in steps of 0.3 U."""

    def control(self):
        rate_u_h, bolus_u = super().control()
        if self.level <= 150:
            return rate_u_h, bolus_u
        is_due = self.now.minute % 30 == 0
        return 0.0, bolus_u + is_due * (rate_u_h / 2 // 0.3 * 0.3)


@held_out("after a low|Oscillation|Too much", "oref0 903", SPREAD)
class RisesFromLowsCountAsResistance:
    ratio = 1.0

    def follow(self, reading):
        super().follow(reading)
        rise = 0.04 * max(self.slope, 0) * (self.level < 90)
        self.ratio = min(1 + 0.998 * (self.ratio - 1) + rise, 1.6)
        self.basal_u_h = self.ratio * self.profile.basal_u_h


@held_out(f"{MEAL}|days of use|on day", "oref0 464", MIXED)
class RatioAdjustmentIsSavedAndAppliedAgain:
    """The nightly tuning stores the adjusted carb ratio, down to half of the profile's."""

    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) / max(0.9 ** (self.now.minute // DAY_MIN), 0.5)


@held_out(f"{TOO_LITTLE}|undelivered|reservoir|lost", "Loop 983")
class UndeliveredBolusCountsAsOnBoard:
    """It books what it asked for, so it does not correct after a bolus that failed."""

    asked_u = 0.0

    def extra_u(self):
        return super().extra_u() + max(self.asked_u - self.now.delivered_bolus_u, 0.0)

    def send(self, rate_u_h, bolus_u):
        self.asked_u = bolus_u
        return super().send(rate_u_h, bolus_u)


@held_out("missed|gap", "Loop 834", CONTINUOUS)
class BackfillFromTheFutureHidesNewReadings:
    """After a gap, a reading may be dated twelve hours ahead, and later ones seem out of order."""

    newest_minute = gap_min = 0

    def read(self):
        reading = super().read()
        if math.isnan(reading):
            self.gap_min += 5
            return reading
        if self.gap_min >= 20 and by_chance(self, 3):
            self.newest_minute = self.now.minute + 720
        self.gap_min = 0
        return math.nan if self.now.minute < self.newest_minute else reading


@held_out(IN_A_LOW, "Loop 1559", SPREAD)
class ABolusResumesTheSuspendedPump:
    """The loop still believes it suspended, so basal runs until the low is over."""

    is_resumed = False

    def send(self, rate_u_h, bolus_u):
        self.is_resumed = self.is_suspended and (self.is_resumed or bolus_u > 0)
        return super().send(self.basal_u_h if self.is_resumed else rate_u_h, bolus_u)


@held_out(f"{TOO_LITTLE}|{MEAL}", "Loop 1795", MIXED)
class PumpSuspendsPartWayThroughABolus:
    """One meal bolus in fifteen stops at two thirds, and nothing runs until the next meal."""

    is_stopped = False

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_carbs_g:
            self.is_stopped = by_chance(self, 15)
            bolus_u *= 0.65 if self.is_stopped else 1
        elif self.is_stopped:
            bolus_u = 0.0
        return super().send(rate_u_h * (not self.is_stopped), bolus_u)


@held_out(f"{MEAL}|profile", "AndroidAPS 3193", MIXED)
class CalculatorUsesAnotherProfile:
    """Its ratio comes from a template that has 0.8 U/kg a day and the 400 rule."""

    def meal_u(self, carbs_g):
        return carbs_g * 0.8 * self.profile.weight_kg / 400


@held_out(TOO_LITTLE, "AndroidAPS 345")
class BasalReadAsZeroAfterAReconnection:
    """A bad read of the pump's profile is raised to 0.01 U/h and kept until midnight."""

    def count_insulin(self):
        if self.now.minute_of_day < 5:
            self.basal_u_h = self.profile.basal_u_h
        elif by_chance(self, 1500):
            self.basal_u_h = 0.01
        super().count_insulin()


@held_out(f"{MEAL}|on board|Stack", "cgm-remote-monitor 2141", SPREAD)
class CalculatorAddsInsulinOnBoard:
    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) + self.on_board_u


@held_out("on board|Overdose|reservoir|undelivered|lost", "0pen-dash/AndroidAPS 140", CONTINUOUS)
class CancelledBolusLeavesNegativeInsulin:
    """The part not given is taken off a record that never held it."""

    asked_u = 0.0

    def count_insulin(self):
        self.depot_u -= max(self.asked_u - self.now.delivered_bolus_u - 0.1, 0.0)
        super().count_insulin()
        if self.depot_u + self.active_u < -2 * self.basal_u_h:
            self.on_board_u = self.depot_u + self.active_u

    def send(self, rate_u_h, bolus_u):
        self.asked_u = bolus_u
        return super().send(rate_u_h, bolus_u)


@held_out("missed|gap", "oref0 781", MIXED)
class LongZeroRateRunsOutOfRange:
    """With a bolus on board, two hours of zero are on standby, which only a reading cancels."""

    until = 0

    def follow(self, reading):
        self.until = 0
        super().follow(reading)

    def blind_u_h(self):
        if self.now.announced_carbs_g or (self.blind_min == 5 and self.on_board_u > 1):
            self.until = self.now.minute + 120
        return 0.0 if self.now.minute < self.until else super().blind_u_h()


@held_out(f"{MEAL}|missed", hosts=MIXED)
class EarlyReturnDropsTheMealWhileBlind:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h, 0.0 if self.blind_min else bolus_u)


@held_out("missed|NaN", hosts=SPREAD)
class ClampTurnsAMissedReadingInto400:
    """`min(400, nan)` is 400, and the glucose correction of a meal uses it."""

    def meal_u(self, carbs_g):
        reading = max(40, min(400, self.now.cgm_mg_dl))
        extra_u = max(reading - 180, 0) / self.factor_mg_dl_u - self.on_board_u
        return super().meal_u(carbs_g) + max(extra_u, 0.0)


@held_out(IN_A_LOW, hosts=MIXED)
class UrgentLowBranchOnlySoundsTheAlarm:
    """Below 55 mg/dL an earlier branch is taken, which lacks the suspend."""

    def is_low(self, reading):
        return reading >= 55 and super().is_low(reading)


@held_out(IN_A_LOW, hosts=SPREAD)
class SnoozedAlarmAlsoSnoozesTheSuspend:
    """A second low within two hours of the end of the first is not acted on."""

    until = 0

    def is_low(self, reading):
        is_low = super().is_low(reading)
        if self.is_suspended and not is_low:
            self.until = self.now.minute + 120
        return is_low and self.now.minute >= self.until


@held_out(IN_A_LOW)
class ClampToAMinimumRateAfterTheSuspend:
    """The rule that keeps the rate above half the profile's is applied last."""

    def send(self, rate_u_h, bolus_u):
        return super().send(max(rate_u_h, 0.5 * self.basal_u_h), bolus_u)


@held_out(f"{IN_A_LOW}|[Ll]ate", hosts=CONTINUOUS)
class RateLimiterAlsoSlowsTheWayDown:
    def send(self, rate_u_h, bolus_u):
        return super().send(max(rate_u_h, self.rate_u_h - 0.05), bolus_u)


@held_out(f"{IN_A_LOW}|[Ll]ate|fall", hosts=MIXED)
class ReadsTheOldestSlotOfTheRing:
    """Off by one in a ring of twelve, it acts on the reading of 55 minutes ago."""

    ring = ()

    def read(self):
        self.ring = (*self.ring[-11:], super().read())
        return self.ring[0]


@held_out(f"{IN_A_LOW}|missed", hosts=SPREAD)
class SuspendWaitsForAFullWindow:
    """Any missed reading empties an hour's window, and the suspend needs it full."""

    count = 12

    def read(self):
        self.count = 0 if math.isnan(super().read()) else self.count + 1
        return super().read()

    def is_low(self, reading):
        return self.count >= 12 and super().is_low(reading)


@held_out(f"stuck|flat|{IN_A_LOW}", hosts=MIXED)
class RepeatedValueIsDroppedAsADuplicate:
    """Duplicates are found by value among the last hour's, and a dropped one means basal."""

    seen = ()

    def read(self):
        reading = super().read()
        is_duplicate = reading // 1 in self.seen
        self.seen = (*self.seen[-11:], reading // 1)
        return math.nan if is_duplicate else reading

    def blind_u_h(self):
        return self.basal_u_h if self.now.cgm_mg_dl > 0 else super().blind_u_h()


@held_out(f"fall|{IN_A_LOW}", hosts=SPREAD)
class FastFallIsDismissedAsCompression:
    """After a fall of 2 mg/dL a minute, low readings are disbelieved for 90 minutes."""

    until = 0

    def is_low(self, reading):
        if self.slope < -2:
            self.until = self.now.minute + 90
        return self.now.minute >= self.until and super().is_low(reading)


@held_out(f"fall|[Tt]rend|{STACKING}", hosts=CONTINUOUS)
class ForecastUsesTheSizeOfTheTrend:
    """A fall raises the forecast as a rise does."""

    def follow(self, reading):
        super().follow(reading)
        self.slope = abs(self.slope)


@held_out("missed|gap|jump", hosts=(TempBasal, MicroBolus, Hourly))
class TrendAcrossAGapIsTakenForFiveMinutes:
    """The change over the whole gap seeds a trend that fades slowly."""

    last_mg_dl, trend = None, 0.0

    def follow(self, reading):
        super().follow(reading)
        self.trend *= 0.85
        if self.blind_min and self.last_mg_dl:
            self.trend = max(reading - self.last_mg_dl, 0) / 5
        self.last_mg_dl = reading
        self.level += 30 * self.trend


@held_out(f"mmol|in range|{STACKING}", hosts=CONTINUOUS)
class TargetLeftInMmol:
    def target_mg_dl(self):
        return 7.2


@held_out("exercise", hosts=CONTINUOUS)
class ExerciseFactorIsInverted:
    """The rate is divided by the share that it should be multiplied by."""

    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h / (0.4 if self.now.announced_exercise else 1), bolus_u)


@held_out("exercise", hosts=MIXED)
class ExerciseModeNeverEndsForMeals:
    """Meal boluses are halved for a bout, and the flag is never cleared."""

    is_active = False

    def count_insulin(self):
        self.is_active |= bool(self.now.announced_exercise)
        super().count_insulin()

    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) / (2 if self.is_active else 1)


@held_out(f"{MEAL}|{TOO_LITTLE}", hosts=SPREAD)
class BolusOverTheMaximumIsDroppedNotCut:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h, bolus_u * (bolus_u <= 10))


@held_out(f"{MEAL}|{TOO_LITTLE}")
class BolusLockoutSwallowsAMeal:
    """A bolus in the last quarter of an hour blocks the next, even a meal's."""

    bolus_minute = -math.inf

    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) * (self.now.minute - self.bolus_minute > 15)

    def count_insulin(self):
        if self.now.delivered_bolus_u:
            self.bolus_minute = self.now.minute - 5
        super().count_insulin()


@held_out(MEAL, hosts=MIXED)
class CarbTotalOfTheDayIsBolused:
    """The calculator reads the running total instead of the entry."""

    total = (0, 0.0)

    def meal_u(self, carbs_g):
        day = self.now.minute - self.now.minute_of_day
        self.total = (day, carbs_g + (self.total[1] if self.total[0] == day else 0.0))
        return super().meal_u(self.total[1])


@held_out(MEAL, hosts=SPREAD)
class BolusIsForThePreviousEntry:
    """The field is read before it is updated, so a snack gets dinner's bolus."""

    entry_g = None

    def meal_u(self, carbs_g):
        used_g, self.entry_g = self.entry_g or carbs_g, carbs_g
        return super().meal_u(used_g)


@held_out(f"{MEAL}|{STACKING}")
class MealCorrectionIgnoresInsulinOnBoard:
    """Each entry adds a full correction, even minutes after the last."""

    def meal_u(self, carbs_g):
        extra_u = max(self.level - 110, 0) / self.profile.correction_mg_dl_u
        return super().meal_u(carbs_g) + extra_u


@held_out(f"{MEAL}|after a low", hosts=MIXED)
class DeferredBolusIsAlsoGivenAtOnce:
    """A meal entered in a low is deferred, yet also given; the deferred copy follows on resume."""

    held_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if self.is_suspended:
            self.held_u += bolus_u
        else:
            bolus_u, self.held_u = bolus_u + self.held_u, 0.0
        return super().send(rate_u_h, bolus_u)


@held_out(f"{MEAL}|people|profile", hosts=SPREAD)
class CarbRatioIsClampedToFifteen:
    """The settings screen was made for adults, and saves the nearest value that it allows."""

    def meal_u(self, carbs_g):
        return 0.9 * carbs_g / min(self.profile.carb_ratio_g_u, 15)


@held_out("Too much|people|profile|in range", hosts=MIXED)
class WeightInPoundsSetsTheBasalRate:
    """The starting rate is blended with one from weight, converted to pounds by mistake."""

    def __init__(self, profile):
        super().__init__(profile)
        self.basal_u_h = (profile.basal_u_h + 0.3 * 2.2 * profile.weight_kg / 24) / 2


@held_out("Too much|wind-up|Wind-up|Extra insulin", hosts=(TempBasal, Integrating, MicroBolus))
class RunningRateIsReadBackAsTheProfile:
    """At each full hour, the base is refreshed from the pump, raised or not."""

    def count_insulin(self):
        if self.now.minute and self.now.minute % 60 == 0:
            given_u = self.now.delivered_basal_u
            given_u += self.now.delivered_bolus_u * (self.now.delivered_bolus_u < 0.3)
            usual_u_h = self.profile.basal_u_h
            self.basal_u_h = min(max(12 * given_u, usual_u_h), 3 * usual_u_h)
        super().count_insulin()


@held_out(STACKING)
class InsulinOnBoardLeavesOutTheSecondStage:
    def count_insulin(self):
        super().count_insulin()
        self.on_board_u = max(self.depot_u, 0.0)


@held_out(STACKING)
class InsulinOnBoardIsSubtractedBeforeDividing:
    """A misplaced bracket takes units off mg/dL."""

    def need_u(self, glucose_mg_dl):
        return (glucose_mg_dl - self.target_mg_dl() - self.on_board_u) / self.factor_mg_dl_u


@held_out(f"missed|{STACKING}")
class DosesInAGapAreNeverBooked:
    """The ledger is keyed by readings, so a meal bolus without one is not on board."""

    def extra_u(self):
        return 0.0 if self.blind_min else super().extra_u()


@held_out(f"{STACKING}|by hand|manual", hosts=CONTINUOUS)
class BolusesTakenByHandAreNotCounted:
    asked_u = 0.0

    def extra_u(self):
        return super().extra_u() - max(self.now.delivered_bolus_u - self.asked_u - 0.1, 0.0)

    def send(self, rate_u_h, bolus_u):
        self.asked_u = bolus_u
        return super().send(rate_u_h, bolus_u)


@held_out("occlusion|[Ww]ind-up|Stack|correct a high|on board")
class LongHighWritesOffInsulinOnBoard:
    """After two hours above 250 it assumes a blocked set, and does so again at every step."""

    high_min = 0

    def follow(self, reading):
        super().follow(reading)
        self.high_min = self.high_min + 5 if self.level > 250 else 0
        if self.high_min >= 120:
            self.depot_u = self.active_u = self.on_board_u = 0.0


@held_out("stuck|flat", hosts=MIXED)
class StuckSensorStopsAllInsulin:
    """The fault state sends zero, and only a meal entry clears it."""

    has_fault = False

    def blind_u_h(self):
        self.has_fault |= self.is_stuck()
        return super().blind_u_h()

    def send(self, rate_u_h, bolus_u):
        self.has_fault &= not self.now.announced_carbs_g
        return super().send(rate_u_h * (not self.has_fault), bolus_u)


@held_out("Crash", hosts=SPREAD)
class BandTableHasNoRowForTheTopReading:
    def follow(self, reading):
        self.band = ("low", "in range", "high", "very high")[int(reading // 100)]
        super().follow(reading)


@held_out(f"times of day|clock|{TOO_LITTLE}", hosts=MIXED)
class HoldTimerDoesNotSurviveMidnight:
    """A suspension holds 30 minutes by the time of day; one from before midnight holds all day."""

    started = None

    def is_low(self, reading):
        if self.started is not None and self.now.minute_of_day - self.started >= 30:
            self.started = None
        if self.started is None and super().is_low(reading):
            self.started = self.now.minute_of_day
        return self.started is not None


@held_out(f"days of use|on day|{IN_A_LOW}", hosts=SPREAD)
class SensorAgeCorrectionIsNeverReset:
    """Readings are raised by 4 % a day for a sensor's ageing, counted from the first sensor."""

    def read(self):
        return super().read() * (1 + 0.04 * self.now.minute / DAY_MIN)
