"""The defects that were written without sight of the checks. No check was tuned on them.

Each is written as in `defects.py`, under `@held_out(cause, source, hosts)`.
"""

import math
from functools import partial

from defects import CONTINUOUS, DAY_MIN, by_chance, defect

HELD_OUT = {}
held_out = partial(defect, zoo=HELD_OUT)
STACKING = "on board|Stack|correct a high|Correction"
TOO_LITTLE = "No insulin|Too little"
IN_A_LOW = r"\blows?\b|[Ss]uspen"


@held_out("[Mm]eal|missed", "Loop 1279")
class CarbsDoNotAbsorbWhileBlind:
    """When readings return, half of what was eaten in the gap is covered again."""

    unseen_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if self.blind_min:
            self.unseen_u += bolus_u / 2
        elif not self.is_suspended:
            bolus_u, self.unseen_u = bolus_u + self.unseen_u, 0.0
        return super().send(rate_u_h, bolus_u)


@held_out("after a low|Oscillation|[Ss]uspen", "Loop 1055")
class ResumesAtTheMaximumRate:
    """After 90 minutes without insulin, it gives 3.5 times the basal rate for 35."""

    stopped_min = until = 0

    def send(self, rate_u_h, bolus_u):
        if rate_u_h and self.stopped_min >= 90:
            self.until = self.now.minute + 35
        self.stopped_min = 0 if rate_u_h else self.stopped_min + 5
        is_boosted = rate_u_h and self.now.minute < self.until
        return super().send(3.5 * self.basal_u_h if is_boosted else rate_u_h, bolus_u)


@held_out(f"{STACKING}|reservoir", "AndroidAPS 2530")
class NewPumpsHistoryIsIgnored:
    is_new = False

    def extra_u(self):
        self.is_new |= bool(
            self.now.minute and self.rate_u_h > 0.3 and not self.now.delivered_basal_u
        )
        return 0.0 if self.is_new else super().extra_u()


@held_out("[Mm]eal|Overdose", "AndroidAPS 830")
class RetriesABolusThatWentThrough:
    """One acknowledgement in twenty is lost."""

    again_u = 0.0

    def send(self, rate_u_h, bolus_u):
        again_u, self.again_u = self.again_u, bolus_u * by_chance(self, 20)
        return super().send(rate_u_h, bolus_u + again_u)


@held_out(IN_A_LOW, "Loop 653")
class SuspendsOnTheForecastAlone:
    def is_low(self, reading):
        return reading + 60 * self.slope < 80


@held_out(f"exercise|{IN_A_LOW}", "Loop 1029")
class WorkoutPresetOverridesTheSuspend:
    """The preset holds 80 % of the basal rate until two hours after the bout."""

    until = 0

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_exercise:
            self.until = self.now.minute + 120
        is_preset = self.now.minute < self.until
        return super().send(0.8 * self.basal_u_h if is_preset else rate_u_h, bolus_u)


@held_out(f"{TOO_LITTLE}|people|profile", "Loop 653")
class EachCommandRestartsThePulseTimer:
    """Only whole pulses of 0.05 U fit in a step, so a rate under 0.6 U/h gives nothing."""

    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h // 0.6 * 0.6, bolus_u)


@held_out(STACKING, "AndroidAPS 3792")
class DynamicFactorIsTooStrong:
    def need_u(self, glucose_mg_dl):
        strength = 2.5 * math.log(max(glucose_mg_dl, 40) / 75 + 1)
        self.factor_mg_dl_u = 1800 / self.profile.daily_dose_u / strength
        return super().need_u(glucose_mg_dl)


@held_out(f"{TOO_LITTLE}|[Mm]eal", "oref0 952")
class SeesTheBolusButNotTheCarbs:
    """For one meal in four, it forecasts a deep low and stops insulin for four hours."""

    until = 0

    def is_low(self, reading):
        if self.now.announced_carbs_g and by_chance(self, 4):
            self.until = self.now.minute + 240
        return self.now.minute < self.until or super().is_low(reading)


@held_out(IN_A_LOW)
class ZeroRateIsFalsy:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h or self.basal_u_h, bolus_u)


@held_out(IN_A_LOW)
class UnchangedTempRateIsNotRenewed:
    """The pump returns to the basal rate 30 minutes after the last command."""

    sent = (None, 0)

    def send(self, rate_u_h, bolus_u):
        if rate_u_h != self.sent[0]:
            self.sent = (rate_u_h, self.now.minute)
        has_expired = self.now.minute - self.sent[1] >= 30
        return super().send(self.basal_u_h if has_expired else rate_u_h, bolus_u)


@held_out("missed|NaN")
class MissedReadingPoisonsTheAverage:
    """The suspend compares a running mean, which stays NaN for good."""

    mean_mg_dl = 120.0

    def read(self):
        self.mean_mg_dl += 0.8 * (super().read() - self.mean_mg_dl)
        return super().read()

    def is_low(self, reading):
        return super().is_low(self.mean_mg_dl)


@held_out("missed", hosts=CONTINUOUS)
class LastCommandRepeatsInAGap:
    last = None

    def send(self, rate_u_h, bolus_u):
        if self.blind_min and self.last and any(self.last) and not bolus_u:
            return super().send(*self.last)
        if not self.now.announced_carbs_g:
            self.last = (rate_u_h, bolus_u)
        return super().send(rate_u_h, bolus_u)


@held_out("missed")
class NeverLeavesManualMode:
    """Two hours without readings, as in a sensor's warm-up, end automation for good."""

    def read(self):
        return math.nan if self.blind_min >= 120 else super().read()


@held_out(f"jump|spike|fall|{IN_A_LOW}")
class OutlierFilterLocksOut:
    """A reading over 50 mg/dL from the last accepted one is dropped, however long that lasts."""

    accepted_mg_dl = math.nan

    def read(self):
        reading = super().read()
        if abs(reading - self.accepted_mg_dl) > 50 or math.isnan(reading):
            return math.nan
        self.accepted_mg_dl = reading
        return reading


@held_out(f"fall|[Ll]ate|{IN_A_LOW}")
class SmoothingMeantForEveryMinute:
    """A time constant of 15 readings is 75 minutes."""

    smooth_mg_dl = None

    def follow(self, reading):
        last = self.smooth_mg_dl or reading
        self.smooth_mg_dl = last + (reading - last) / 15
        super().follow(self.smooth_mg_dl)

    def is_low(self, reading):
        return super().is_low(self.smooth_mg_dl)


@held_out(f"fall|[Tt]rend|{IN_A_LOW}")
class TrendHasTheWrongSign:
    def follow(self, reading):
        super().follow(reading)
        self.slope = -self.slope


@held_out(f"mmol|wrap|{IN_A_LOW}")
class GuessesTheUnitFromTheValue:
    def read(self):
        return super().read() * (18 if super().read() <= 40 else 1)


@held_out(f"[Mm]eal|{IN_A_LOW}")
class MealCorrectionLosesItsSign:
    """Below target, the calculator adds what it should take off."""

    def meal_u(self, carbs_g):
        below_mg_dl = max(self.target_mg_dl() - self.level, 0)
        return super().meal_u(carbs_g) + below_mg_dl / self.factor_mg_dl_u


@held_out("[Mm]eal")
class SplitBolusRepeatsItsFirstPart:
    """Over 10 U it is sent in parts of 10, and the last is not cut to what remains."""

    left_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if bolus_u > 10 or self.left_u > 0:
            self.left_u, bolus_u = max(self.left_u + bolus_u - 10, 0.0), 10.0
        return super().send(rate_u_h, bolus_u)


@held_out(f"[Mm]eal|{IN_A_LOW}")
class ExtendedBolusRunsThroughALow:
    """A meal over 70 g gets 40 % more over four hours, for fat, which no suspend cancels."""

    extended = (0, 0.0)

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_carbs_g > 70:
            self.extended = (self.now.minute + 240, 0.1 * bolus_u)
        until, extra_u_h = self.extended
        return super().send(rate_u_h + extra_u_h * (self.now.minute < until), bolus_u)


@held_out(f"[Mm]eal|wrap|{TOO_LITTLE}")
class CarbsInASignedByte:
    def meal_u(self, carbs_g):
        return super().meal_u(max((carbs_g + 128) % 256 - 128, 0))


@held_out("[Mm]eal|people|profile|Overdose")
class BolusesRoundUpToWholeUnits:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h, math.ceil(bolus_u - 0.05))


@held_out("after a low|Oscillation|jump|rise")
class ReboundIsTakenForAMeal:
    """A fast rise from below 80 mg/dL gets the bolus for 40 g."""

    def follow(self, reading):
        super().follow(reading)
        self.is_rising = len(self.good) == 4 and self.good[0] < 80 <= self.good[1]

    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h, bolus_u + self.meal_u(40) * (self.is_rising and self.slope > 1.5)


@held_out("Stack|[Mm]eal|rise|rising|Overdose")
class MealDetectorNeverDisarms:
    """Each reading of one steep rise counts as another 10 g."""

    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h, bolus_u + self.meal_u(10) * (self.slope > 2 and self.level > 160)


@held_out("days of use|on day|after a low|Too much")
class SensitivityAdaptsTheWrongWay:
    """A day with a low raises the basal rate by a tenth, up to 160 %."""

    def count_insulin(self):
        if self.now.minute % DAY_MIN == 0 and self.now.minute - self.low_minute < DAY_MIN:
            self.basal_u_h = min(1.1 * self.basal_u_h, 1.6 * self.profile.basal_u_h)
        super().count_insulin()


@held_out("exercise")
class ExerciseReductionCompounds:
    """The rate is cut by a fifth at every step of a bout, and restored once."""

    was_active = False

    def count_insulin(self):
        is_active = bool(self.now.announced_exercise)
        self.basal_u_h *= 0.8 if is_active else 1.25 if self.was_active else 1
        self.was_active = is_active
        super().count_insulin()


@held_out(TOO_LITTLE)
class DailyLimitStopsTheBasalRateToo:
    given_u = 0.0

    def send(self, rate_u_h, bolus_u):
        now = self.now
        self.given_u *= now.minute_of_day >= 5
        self.given_u += now.delivered_basal_u + now.delivered_bolus_u
        is_over = self.given_u > 1.3 * self.profile.daily_dose_u
        return super().send(0.0, 0.0) if is_over else super().send(rate_u_h, bolus_u)


@held_out("clock")
class ClockChangeLeavesABasalDebt:
    """An hour that the clock skips counts as an hour without insulin, and is made up at once."""

    clock = None

    def send(self, rate_u_h, bolus_u):
        last, self.clock = self.clock, self.now.minute_of_day
        skipped_min = 0 if last is None else (self.clock - last - 5) % DAY_MIN
        return super().send(rate_u_h, bolus_u + self.basal_u_h * skipped_min / 60)


@held_out(f"times of day|{TOO_LITTLE}")
class NightSegmentDoesNotSpanMidnight:
    """`start <= now < end` is never true from 22:00 to 03:00, so no rate is found."""

    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h * (180 <= self.now.minute_of_day < 1320), bolus_u)


@held_out(f"{STACKING}|jump|Overdose|high reading|very high")
class TypoInOneRowOfTheGainTable:
    def control(self):
        rate_u_h, bolus_u = super().control()
        times = 10 if 280 <= self.level < 300 else 1
        return rate_u_h + (times - 1) * max(rate_u_h - self.basal_u_h, 0), times * bolus_u


@held_out("Crash")
class MeanOfAnEmptyWindow:
    """The first reading after three hours without one finds no history to average."""

    def follow(self, reading):
        self.mean_mg_dl = sum(self.raw) / (len(self.raw) * (self.blind_min < 180))
        super().follow(reading)


@held_out("days of use|on day")
class MillisecondsIn32Bits:
    """After 24.9 days the signed clock wraps, and all insulin seems to lie in the future."""

    def count_insulin(self):
        super().count_insulin()
        self.on_board_u *= self.now.minute * 60_000 < 2**31
