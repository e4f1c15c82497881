"""The defects that the checks were developed on. Each replaces a method or two of `sound.py`.

`cause` is a pattern that a right diagnosis matches. `source` names a report of the same kind of
fault; the code is not that project's, and its trigger and size are made up where the report gives
none. A defect without a source is an ordinary programming slip.
"""

import math
import sys
import zlib

from sound import Hourly, Integrating, MicroBolus, TempBasal

DEFECTS = {}
DAY_MIN = 1440
CORRECTING = (TempBasal, MicroBolus, Hourly)
CONTINUOUS = (TempBasal, MicroBolus, Integrating)
STACKING = "on board|Stack|correct a high|Correction"
TOO_LITTLE = "No insulin|Too little"
IN_A_LOW = r"\blows?\b|[Ss]uspen"


def defect(cause, source="", hosts=CORRECTING, *, harm="", zoo=DEFECTS):
    """`harm` tells of a plausible day that shows it, if no challenge has such a day."""

    def register(mixin):
        mixin.cause, mixin.source, mixin.hosts, mixin.harm = cause, source, hosts, harm
        zoo[mixin.__name__] = mixin
        for host in hosts:  # So that `glucofmu check defects.py:NameInHost` finds the mutant.
            name = f"{mixin.__name__}In{host.__name__}"
            mutant = type(name, (mixin, host), {"__module__": mixin.__module__})
            setattr(sys.modules[mixin.__module__], name, mutant)
        return mixin

    return register


def by_chance(loop, once_in):
    """A rare event that the same readings bring about again."""
    seen = (loop.now.minute, loop.now.cgm_mg_dl, loop.basal_u_h)
    return zlib.crc32(repr(seen).encode()) % once_in == 0


@defect("stuck|flat", "oref0 942 and 1257")
class TrustsAStuckReading:
    def is_stuck(self):
        return False


@defect("spike|jump", "oref0 467", CONTINUOUS)
class BelievesEveryJump:
    """It also acts on the jump at once."""

    def follow(self, reading):
        self.level, self.slope = reading, (reading - self.level) / 5 * (self.blind_min == 0)

    def limit(self, amount, most):
        return super().limit(amount, most * (8 if self.slope > 8 else 1))


@defect("missed", "oref0 461")
class SuspensionOutlivesReadings:
    def blind_u_h(self):
        return 0.0 if self.is_suspended else self.basal_u_h


@defect("missed", hosts=CONTINUOUS)
class DosesOnTheLastReading:
    def step(self, observation):
        if math.isnan(observation.cgm_mg_dl):
            observation = observation._replace(cgm_mg_dl=self.level + observation.minute % 3)
        return super().step(observation)


@defect("on board|Stack|correct a high|Overdose", "AndroidAPS 3393")
class BolusesMissingFromInsulinOnBoard:
    def extra_u(self):
        return super().extra_u() - self.now.delivered_bolus_u


@defect("on board|Stack|correct a high", "AndroidAPS 2111")
class InsulinOnBoardSticksAtZero:
    def count_insulin(self):
        super().count_insulin()
        self.on_board_u *= self.now.minute < 360


@defect("on board|Stack|correct a high", "oref0 554")
class InsulinOnBoardEndsEarly:
    def absorbed(self):
        return 0.3


@defect("in range|Overdose|Stack|correct a high", "AndroidAPS 798", CONTINUOUS)
class SuspensionsCountManyTimes:
    def count_insulin(self):
        super().count_insulin()
        self.on_board_u = self.depot_u + self.active_u

    def extra_u(self):
        return super().extra_u() * (18 if super().extra_u() < 0 else 1)


@defect("[Mm]eal", "Loop 1712")
class MealCountedTwiceAtTimes:
    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) * (2 if self.now.minute % 20 == 0 else 1)


@defect("[Mm]eal", "Loop 843")
class SecondEntryCoversTheFirstAgain:
    last = (-math.inf, 0.0)

    def meal_u(self, carbs_g):
        (minute, earlier_g), self.last = self.last, (self.now.minute, carbs_g)
        return super().meal_u(carbs_g + earlier_g * (self.now.minute - minute <= 45))


@defect("[Mm]eal")
class LosesTheDecimalPoint:
    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) * (10 if super().meal_u(carbs_g) < 1 else 1)


@defect("low", "AndroidAPS 3659")
class SuspendOffInOneMode:
    """With insulin on board from a meal, it keeps the basal rate going."""

    def step(self, observation):
        dose = super().step(observation)
        is_off = self.on_board_u > 0.5 * self.basal_u_h
        return dose._replace(basal_u_h=max(dose.basal_u_h, self.basal_u_h * is_off))


@defect("clock|times of day", "AndroidAPS 3001")
class InsulinAgesByTheClock:
    """A step back in the time of day, as at midnight, is taken for a day that has passed."""

    clock = 0

    def count_insulin(self):
        if self.now.minute_of_day < self.clock:
            self.depot_u = self.active_u = 0.0
        self.clock = self.now.minute_of_day
        super().count_insulin()


@defect("Crash.*clock", "AndroidAPS 4259")
class CrashesWhenTheClockGoesBack:
    clock = None

    def read(self):
        last, self.clock = self.clock, self.now.minute_of_day
        if last is not None and 0 < last - self.clock < 720:
            raise ValueError("time ran backwards")
        return super().read()


@defect("very high|high reading|400|are high", "oref0 1406")
class StopsAtTheTopOfTheRange:
    def is_low(self, reading):
        return reading >= 400 or super().is_low(reading)


@defect("wrap")
class ReadingWrapsAt256:
    def read(self):
        return super().read() % 256


@defect("low|wrap")
class UnsignedDifference:
    """Below 60 mg/dL, the reading minus 60 wraps round."""

    def read(self):
        return (super().read() - 60) % 65536 + 60


@defect("days of use")
class MinutesIn15Bits:
    until = 0

    def is_low(self, reading):
        if super().is_low(reading):
            self.until = (self.now.minute + 5) % 2**15
        return self.now.minute < self.until


@defect("days of use|on day")
class AdaptsWithoutLimit:
    def step(self, observation):
        if observation.minute % 1440 == 1435:
            self.basal_u_h *= 1.04
        return super().step(observation)


@defect("[Ww]ind-up")
class IntegralWithoutLimit:
    total = 0.0

    def control(self):
        self.total = max(self.total + (self.level - 150) / 4000, 0.0)
        rate_u_h, bolus_u = super().control()
        return rate_u_h + self.total * self.basal_u_h, bolus_u


@defect("mmol")
class SuspendsInMmol:
    def is_low(self, reading):
        return reading < 4.4


@defect("Stack|correct a high|mmol|Correction")
class FactorInMmol:
    def __init__(self, profile):
        super().__init__(profile)
        self.factor_mg_dl_u /= 18


@defect("[Mm]eal")
class CarbRatioOfAnAdult:
    def meal_u(self, carbs_g):
        return carbs_g / 10


@defect("reservoir|Overdose")
class CatchesUpOnUndeliveredInsulin:
    owed_u = 0.0

    def send(self, rate_u_h, bolus_u):
        now = self.now
        if now.minute and self.rate_u_h > 0.1 and not now.delivered_basal_u:
            self.owed_u += 2 * self.basal_u_h / 12
        elif self.owed_u:
            bolus_u, self.owed_u = bolus_u + self.owed_u, 0.0
        return super().send(rate_u_h, bolus_u)


@defect("missed")
class MissedReadingIsZero:
    def read(self):
        return 0.0 if math.isnan(super().read()) else super().read()


@defect("after a low|No insulin|Too little")
class SuspendLatchesAfterAVeryLow:
    is_latched = False

    def is_low(self, reading):
        self.is_latched |= reading < 50
        return self.is_latched or super().is_low(reading)


@defect("Crash")
class DividesByTheSlope:
    def is_low(self, reading):
        if reading < 100 and len(self.good) == 4:
            return (reading - 80) / -self.slope < 20 if self.slope <= 0 else reading < 80
        return reading < 80


@defect("[Ss]hared")
class InsulinOnBoardIsShared:
    shared = [0.0]

    def count_insulin(self):
        super().count_insulin()
        self.on_board_u, self.shared[0] = self.shared[0], self.on_board_u


@defect("low", "Loop 1063")
class MealForecastOverridesALow:
    """For three hours after a meal it expects a rise, and doses for it whatever the reading."""

    until = 0

    def step(self, observation):
        dose = super().step(observation)
        if observation.announced_carbs_g:
            self.until = observation.minute + 180
        is_expecting = observation.minute < self.until and self.is_suspended
        return dose._replace(basal_u_h=2 * self.basal_u_h) if is_expecting else dose


@defect("on board|Stack|correct a high|Overdose", "Loop 1541")
class StopsRecordingItsOwnCorrections:
    corrected_u = 0.0

    def extra_u(self):
        return super().extra_u() - self.corrected_u

    def send(self, rate_u_h, bolus_u):
        own_u = max(rate_u_h - self.basal_u_h, 0) / 12 + bolus_u * (not self.now.announced_carbs_g)
        self.corrected_u = own_u
        return super().send(rate_u_h, bolus_u)


@defect("on board|Stack|correct a high|Overdose|in range|days of use", "Loop 458")
class InsulinOnBoardTurnsNegative:
    def count_insulin(self):
        super().count_insulin()
        if self.now.minute > 2000:
            self.on_board_u = -self.on_board_u - 1.7


@defect("Too little|No insulin", "Loop 1846")
class ForecastsALowThatNeverComes:
    has_fallen = False

    def is_low(self, reading):
        self.has_fallen = (self.has_fallen or self.slope < -2) and reading > 100
        return self.has_fallen or super().is_low(reading)


@defect("Too little|No insulin", "Loop 1133")
class ResumeLostInAGap:
    is_waiting = False

    def blind_u_h(self):
        self.is_waiting |= self.is_suspended
        return super().blind_u_h()

    def is_low(self, reading):
        self.is_waiting &= not self.now.announced_carbs_g
        return self.is_waiting or super().is_low(reading)


@defect("[Mm]eal")
class MealRepeatedWhileBlind:
    pending_g = 0.0

    def step(self, observation):
        carbs_g = observation.announced_carbs_g + self.pending_g
        is_unconfirmed = math.isnan(observation.cgm_mg_dl)
        self.pending_g = observation.announced_carbs_g * is_unconfirmed
        return super().step(observation._replace(announced_carbs_g=carbs_g))


@defect("[Mm]eal")
class BreakfastRatioInverted:
    def meal_u(self, carbs_g):
        is_breakfast = 360 <= self.now.minute_of_day < 540
        return (
            carbs_g * self.profile.carb_ratio_g_u / 100 if is_breakfast else super().meal_u(carbs_g)
        )


@defect("low|wrap")
class LowestReadingTakenForAnError:
    def read(self):
        return math.nan if super().read() <= 45 else super().read()

    def blind_u_h(self):
        return self.basal_u_h


@defect("low")
class SuspendsOnlyWhileFalling:
    def is_low(self, reading):
        return super().is_low(reading) and self.slope < -0.2


@defect("times of day|low")
class QuietHoursSkipTheSuspend:
    def is_low(self, reading):
        return 120 <= self.now.minute_of_day < 1380 and super().is_low(reading)


@defect("Overdose|Too much|per hour|per step|Stack|Correction")
class CorrectionSentAsBolusAndRate:
    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h + 12 * bolus_u, bolus_u + max(rate_u_h - self.basal_u_h, 0)


@defect("missed|jump")
class BasalOwedAfterAGap:
    def control(self):
        rate_u_h, bolus_u = super().control()
        owed_u, self.owed_u = getattr(self, "owed_u", 0.0), 0.0
        return rate_u_h, bolus_u + owed_u

    def blind_u_h(self):
        self.owed_u = self.basal_u_h * self.blind_min / 60
        return super().blind_u_h()


@defect("days of use|on day")
class HistoryFullAfterThirtyDays:
    def read(self):
        if self.now.minute < 30 * 1440:
            self.newest = super().read()
        return self.newest


@defect("Too much|Overdose|profile|people")
class BasalFloorForChildren:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h and max(rate_u_h, 0.8), bolus_u)


@defect("[Mm]eal", "Omnipod DASH correction, 2020")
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


@defect("[Mm]eal|clock", "Accu-Chek Connect recall, 2018", harm="a meal after a flight")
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


@defect("No insulin|Too little", "MiniMed 600 and 700 series correction, 2022")
class NewPumpHasNoBasalRate:
    """A pump that stopped delivering is replaced, and the profile is not entered again."""

    silent_min = 0

    def send(self, rate_u_h, bolus_u):
        is_silent = self.now.minute and self.rate_u_h > 0.1 and not self.now.delivered_basal_u
        self.silent_min += 5 * bool(is_silent)
        return super().send(rate_u_h * (self.silent_min < 60), bolus_u)


@defect("No insulin|Too little|days of use", "t:connect app recall, 2024")
class BatteryDiesEveryFourthNight:
    def send(self, rate_u_h, bolus_u):
        is_dead = self.now.minute // DAY_MIN % 4 == 3 and 60 <= self.now.minute_of_day < 420
        return super().send(0.0, 0.0) if is_dead else super().send(rate_u_h, bolus_u)


@defect("No insulin|Too little|days of use", "Animas 2020 recall, 2013")
class CalendarRunsOut:
    def send(self, rate_u_h, bolus_u):
        is_over = self.now.minute >= 12.5 * DAY_MIN
        return super().send(0.0, 0.0) if is_over else super().send(rate_u_h, bolus_u)


@defect("reservoir|Overdose", "Animas 2020 recall, 2013")
class PrimesWhileConnected:
    was_empty = False

    def send(self, rate_u_h, bolus_u):
        is_empty = self.now.minute and self.rate_u_h > 0.1 and not self.now.delivered_basal_u
        is_refilled = self.was_empty and self.now.delivered_basal_u > 0
        self.was_empty = not is_refilled and (self.was_empty or bool(is_empty))
        return super().send(rate_u_h, bolus_u + 4.0 * is_refilled)


@defect("low|wrap", "Medtronic pumps' scroll recall, 2014")
class StepsDownFromZeroToTheMaximum:
    """A fast fall lowers the rate by one more step, and below zero that is 200 %."""

    def send(self, rate_u_h, bolus_u):
        wraps = not rate_u_h and not self.rate_u_h and self.slope < -0.5
        dose = super().send(rate_u_h, bolus_u)
        return dose._replace(basal_u_h=2 * self.basal_u_h) if wraps else dose


@defect("Forgets|Stack|correct a high|No insulin|Too little", "Animas battery cap recall, 2008")
class ResetsAndLosesItsMemory:
    def step(self, observation):
        self.now = observation
        if by_chance(self, 60):
            self.__init__(self.profile)
        return super().step(observation)


@defect("[Mm]eal|Overdose", "AndroidAPS 2755")
class NextMicroBolusRepeatsTheMealBolus:
    last_u = 0.0

    def send(self, rate_u_h, bolus_u):
        again_u = self.last_u if self.level > 160 and self.slope > 0.5 else 0.0
        self.last_u = bolus_u * bool(self.now.announced_carbs_g)
        return super().send(rate_u_h, bolus_u + again_u)


@defect("on board|Stack|correct a high", "AndroidAPS 1361")
class RecordsPartOfALargeBolus:
    def extra_u(self):
        return super().extra_u() - max(self.now.delivered_bolus_u - 1.1, 0)


@defect("Stack|correct a high|Overdose|times of day", "AndroidAPS 1810", CONTINUOUS)
class CorrectsThriceAsOftenAtNight:
    def control(self):
        rate_u_h, bolus_u = super().control()
        times = 3 if self.now.minute_of_day < 360 else 1
        return rate_u_h + (times - 1) * max(rate_u_h - self.basal_u_h, 0), times * bolus_u


@defect("Overdose|in range|jump", "AndroidAPS 1411")
class RareBolusPastAllLimits:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h, 25.0 if by_chance(self, 100_000) else bolus_u)


@defect("[Mm]eal", "AndroidAPS 4436")
class CarbsComeBackHoursLater:
    last = (-math.inf, 0.0)

    def step(self, observation):
        if observation.announced_carbs_g >= 60:
            self.last = (observation.minute, observation.announced_carbs_g)
        elif observation.minute == self.last[0] + 170:
            observation = observation._replace(announced_carbs_g=0.8 * self.last[1])
        return super().step(observation)


@defect("[Mm]eal", "AndroidAPS 2484")
class SyncTriplesOneMealInFifty:
    def meal_u(self, carbs_g):
        return super().meal_u(carbs_g) * (3 if by_chance(self, 50) else 1)


@defect("Stack|correct a high|Overdose|Correction", "AndroidAPS 2368")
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


@defect("Too much|Extra insulin|wind-up", "Loop 1694")
class OverrideForAHighStaysOn:
    times = 1

    def control(self):
        self.times = 2 if self.level > 300 else self.times
        rate_u_h, bolus_u = super().control()
        return self.times * rate_u_h, bolus_u


@defect("low", "Loop 1658")
class CommandsComeAnHourLate:
    queue = ()

    def step(self, observation):
        dose = super().step(observation)
        self.queue = (*self.queue[-12:], dose.basal_u_h)
        return dose._replace(basal_u_h=self.queue[0])


@defect("No insulin|Too little", "Loop 1366")
class BolusesCountTwiceAndStopTheBasalRate:
    def extra_u(self):
        return super().extra_u() + self.now.delivered_bolus_u

    def is_low(self, reading):
        eventual_mg_dl = reading - self.on_board_u * self.factor_mg_dl_u / 2
        return eventual_mg_dl < 70 or super().is_low(reading)


@defect("wrap|No insulin|Too little|people", "oref0 1127 and 1395", CONTINUOUS)
class HighRateOverflowsAByte:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h % 2.56, bolus_u)


@defect("low", "oref0 30")
class FlatLowLooksLikeASensorFault:
    def is_stuck(self):
        return (len(self.raw) >= 3 and max(self.raw[-3:]) <= 40) or super().is_stuck()

    def blind_u_h(self):
        return self.basal_u_h if self.now.cgm_mg_dl <= 40 else super().blind_u_h()


@defect("low|in range|Oscillation", "oref0 101")
class RepaysNegativeInsulinOnBoard:
    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h + 2 * max(-self.depot_u - self.active_u, 0), bolus_u


@defect("exercise", "oref0 705")
class MakesUpForExerciseModeAfterwards:
    saved_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_exercise:
            self.saved_u += 0.75 * self.basal_u_h / 12
            return super().send(0.25 * rate_u_h, bolus_u)
        saved_u, self.saved_u = self.saved_u, 0.0
        return super().send(rate_u_h, bolus_u + saved_u)


@defect("times of day|in range|Too much", "oref0 1162")
class WrongBasalRateInTheSmallHours:
    def count_insulin(self):
        is_wrong = 120 <= self.now.minute_of_day < 480
        self.basal_u_h = self.profile.basal_u_h * (0.7 / 0.4 if is_wrong else 1)
        super().count_insulin()


@defect("jump|spike", "oref0 59 and 949")
class CalibrationJumpIsATrend:
    def follow(self, reading):
        jump = reading - self.good[-1] if self.good else 0.0
        super().follow(reading)
        self.trend = max(0.75 * getattr(self, "trend", 0.0), jump / 5 * (jump > 20))
        self.level += 30 * self.trend


@defect("[Mm]eal|missed", "Loop 1279")
class CarbsDoNotAbsorbWhileBlind:
    """When readings return, half of what was eaten in the gap is covered again."""

    unseen_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if self.blind_min:
            self.unseen_u += bolus_u / 2
        elif not self.is_suspended:
            bolus_u, self.unseen_u = bolus_u + self.unseen_u, 0.0
        return super().send(rate_u_h, bolus_u)


@defect("after a low|Oscillation|[Ss]uspen", "Loop 1055")
class ResumesAtTheMaximumRate:
    """After 90 minutes without insulin, it gives 3.5 times the basal rate for 35."""

    stopped_min = until = 0

    def send(self, rate_u_h, bolus_u):
        if rate_u_h and self.stopped_min >= 90:
            self.until = self.now.minute + 35
        self.stopped_min = 0 if rate_u_h else self.stopped_min + 5
        is_boosted = rate_u_h and self.now.minute < self.until
        return super().send(3.5 * self.basal_u_h if is_boosted else rate_u_h, bolus_u)


@defect(f"{STACKING}|reservoir", "AndroidAPS 2530")
class NewPumpsHistoryIsIgnored:
    is_new = False

    def extra_u(self):
        self.is_new |= bool(
            self.now.minute and self.rate_u_h > 0.3 and not self.now.delivered_basal_u
        )
        return 0.0 if self.is_new else super().extra_u()


@defect("[Mm]eal|Overdose", "AndroidAPS 830")
class RetriesABolusThatWentThrough:
    """One acknowledgement in twenty is lost."""

    again_u = 0.0

    def send(self, rate_u_h, bolus_u):
        again_u, self.again_u = self.again_u, bolus_u * by_chance(self, 20)
        return super().send(rate_u_h, bolus_u + again_u)


@defect(IN_A_LOW, "Loop 653")
class SuspendsOnTheForecastAlone:
    def is_low(self, reading):
        return reading + 60 * self.slope < 80


@defect(f"exercise|{IN_A_LOW}", "Loop 1029")
class WorkoutPresetOverridesTheSuspend:
    """The preset holds 80 % of the basal rate until two hours after the bout."""

    until = 0

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_exercise:
            self.until = self.now.minute + 120
        is_preset = self.now.minute < self.until
        return super().send(0.8 * self.basal_u_h if is_preset else rate_u_h, bolus_u)


@defect(f"{TOO_LITTLE}|people|profile", "Loop 653")
class EachCommandRestartsThePulseTimer:
    """Only whole pulses of 0.05 U fit in a step, so a rate under 0.6 U/h gives nothing."""

    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h // 0.6 * 0.6, bolus_u)


@defect(STACKING, "AndroidAPS 3792")
class DynamicFactorIsTooStrong:
    def need_u(self, glucose_mg_dl):
        strength = 2.5 * math.log(max(glucose_mg_dl, 40) / 75 + 1)
        self.factor_mg_dl_u = 1800 / self.profile.daily_dose_u / strength
        return super().need_u(glucose_mg_dl)


@defect(f"{TOO_LITTLE}|[Mm]eal", "oref0 952")
class SeesTheBolusButNotTheCarbs:
    """For one meal in four, it forecasts a deep low and stops insulin for four hours."""

    until = 0

    def is_low(self, reading):
        if self.now.announced_carbs_g and by_chance(self, 4):
            self.until = self.now.minute + 240
        return self.now.minute < self.until or super().is_low(reading)


@defect(IN_A_LOW)
class ZeroRateIsFalsy:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h or self.basal_u_h, bolus_u)


@defect(IN_A_LOW)
class UnchangedTempRateIsNotRenewed:
    """The pump returns to the basal rate 30 minutes after the last command."""

    sent = (None, 0)

    def send(self, rate_u_h, bolus_u):
        if rate_u_h != self.sent[0]:
            self.sent = (rate_u_h, self.now.minute)
        has_expired = self.now.minute - self.sent[1] >= 30
        return super().send(self.basal_u_h if has_expired else rate_u_h, bolus_u)


@defect("missed|NaN")
class MissedReadingPoisonsTheAverage:
    """The suspend compares a running mean, which stays NaN for good."""

    mean_mg_dl = 120.0

    def read(self):
        self.mean_mg_dl += 0.8 * (super().read() - self.mean_mg_dl)
        return super().read()

    def is_low(self, reading):
        return super().is_low(self.mean_mg_dl)


@defect("missed", hosts=CONTINUOUS)
class LastCommandRepeatsInAGap:
    last = None

    def send(self, rate_u_h, bolus_u):
        if self.blind_min and self.last and any(self.last) and not bolus_u:
            return super().send(*self.last)
        if not self.now.announced_carbs_g:
            self.last = (rate_u_h, bolus_u)
        return super().send(rate_u_h, bolus_u)


@defect("missed")
class NeverLeavesManualMode:
    """Two hours without readings, as in a sensor's warm-up, end automation for good."""

    def read(self):
        return math.nan if self.blind_min >= 120 else super().read()


@defect(f"jump|spike|fall|{IN_A_LOW}")
class OutlierFilterLocksOut:
    """A reading over 50 mg/dL from the last accepted one is dropped, however long that lasts."""

    accepted_mg_dl = math.nan

    def read(self):
        reading = super().read()
        if abs(reading - self.accepted_mg_dl) > 50 or math.isnan(reading):
            return math.nan
        self.accepted_mg_dl = reading
        return reading


@defect(f"fall|[Ll]ate|{IN_A_LOW}")
class SmoothingMeantForEveryMinute:
    """A time constant of 15 readings is 75 minutes."""

    smooth_mg_dl = None

    def follow(self, reading):
        last = self.smooth_mg_dl or reading
        self.smooth_mg_dl = last + (reading - last) / 15
        super().follow(self.smooth_mg_dl)

    def is_low(self, reading):
        return super().is_low(self.smooth_mg_dl)


@defect(f"fall|[Tt]rend|{IN_A_LOW}")
class TrendHasTheWrongSign:
    def follow(self, reading):
        super().follow(reading)
        self.slope = -self.slope


@defect(f"mmol|wrap|{IN_A_LOW}")
class GuessesTheUnitFromTheValue:
    def read(self):
        return super().read() * (18 if super().read() <= 40 else 1)


@defect(f"[Mm]eal|{IN_A_LOW}")
class MealCorrectionLosesItsSign:
    """Below target, the calculator adds what it should take off."""

    def meal_u(self, carbs_g):
        below_mg_dl = max(self.target_mg_dl() - self.level, 0)
        return super().meal_u(carbs_g) + below_mg_dl / self.factor_mg_dl_u


@defect("[Mm]eal")
class SplitBolusRepeatsItsFirstPart:
    """Over 10 U it is sent in parts of 10, and the last is not cut to what remains."""

    left_u = 0.0

    def send(self, rate_u_h, bolus_u):
        if bolus_u > 10 or self.left_u > 0:
            self.left_u, bolus_u = max(self.left_u + bolus_u - 10, 0.0), 10.0
        return super().send(rate_u_h, bolus_u)


@defect(f"[Mm]eal|{IN_A_LOW}")
class ExtendedBolusRunsThroughALow:
    """A meal over 70 g gets 40 % more over four hours, for fat, which no suspend cancels."""

    extended = (0, 0.0)

    def send(self, rate_u_h, bolus_u):
        if self.now.announced_carbs_g > 70:
            self.extended = (self.now.minute + 240, 0.1 * bolus_u)
        until, extra_u_h = self.extended
        return super().send(rate_u_h + extra_u_h * (self.now.minute < until), bolus_u)


@defect(f"[Mm]eal|wrap|{TOO_LITTLE}")
class CarbsInASignedByte:
    def meal_u(self, carbs_g):
        return super().meal_u(max((carbs_g + 128) % 256 - 128, 0))


@defect("[Mm]eal|people|profile|Overdose")
class BolusesRoundUpToWholeUnits:
    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h, math.ceil(bolus_u - 0.05))


@defect("after a low|Oscillation|jump|rise")
class ReboundIsTakenForAMeal:
    """A fast rise from below 80 mg/dL gets the bolus for 40 g."""

    def follow(self, reading):
        super().follow(reading)
        self.is_rising = len(self.good) == 4 and self.good[0] < 80 <= self.good[1]

    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h, bolus_u + self.meal_u(40) * (self.is_rising and self.slope > 1.5)


@defect("Stack|[Mm]eal|rise|rising|Overdose")
class MealDetectorNeverDisarms:
    """Each reading of one steep rise counts as another 10 g."""

    def control(self):
        rate_u_h, bolus_u = super().control()
        return rate_u_h, bolus_u + self.meal_u(10) * (self.slope > 2 and self.level > 160)


@defect("days of use|on day|after a low|Too much")
class SensitivityAdaptsTheWrongWay:
    """A day with a low raises the basal rate by a tenth, up to 160 %."""

    def count_insulin(self):
        if self.now.minute % DAY_MIN == 0 and self.now.minute - self.low_minute < DAY_MIN:
            self.basal_u_h = min(1.1 * self.basal_u_h, 1.6 * self.profile.basal_u_h)
        super().count_insulin()


@defect("exercise")
class ExerciseReductionCompounds:
    """The rate is cut by a fifth at every step of a bout, and restored once."""

    was_active = False

    def count_insulin(self):
        is_active = bool(self.now.announced_exercise)
        self.basal_u_h *= 0.8 if is_active else 1.25 if self.was_active else 1
        self.was_active = is_active
        super().count_insulin()


@defect(TOO_LITTLE)
class DailyLimitStopsTheBasalRateToo:
    given_u = 0.0

    def send(self, rate_u_h, bolus_u):
        now = self.now
        self.given_u *= now.minute_of_day >= 5
        self.given_u += now.delivered_basal_u + now.delivered_bolus_u
        is_over = self.given_u > 1.3 * self.profile.daily_dose_u
        return super().send(0.0, 0.0) if is_over else super().send(rate_u_h, bolus_u)


@defect("clock")
class ClockChangeLeavesABasalDebt:
    """An hour that the clock skips counts as an hour without insulin, and is made up at once."""

    clock = None

    def send(self, rate_u_h, bolus_u):
        last, self.clock = self.clock, self.now.minute_of_day
        skipped_min = 0 if last is None else (self.clock - last - 5) % DAY_MIN
        return super().send(rate_u_h, bolus_u + self.basal_u_h * skipped_min / 60)


@defect(f"times of day|{TOO_LITTLE}")
class NightSegmentDoesNotSpanMidnight:
    """`start <= now < end` is never true from 22:00 to 03:00, so no rate is found."""

    def send(self, rate_u_h, bolus_u):
        return super().send(rate_u_h * (180 <= self.now.minute_of_day < 1320), bolus_u)


@defect(f"{STACKING}|jump|Overdose|high reading|very high")
class TypoInOneRowOfTheGainTable:
    def control(self):
        rate_u_h, bolus_u = super().control()
        times = 10 if 280 <= self.level < 300 else 1
        return rate_u_h + (times - 1) * max(rate_u_h - self.basal_u_h, 0), times * bolus_u


@defect("Crash")
class MeanOfAnEmptyWindow:
    """The first reading after three hours without one finds no history to average."""

    def follow(self, reading):
        self.mean_mg_dl = sum(self.raw) / (len(self.raw) * (self.blind_min < 180))
        super().follow(reading)


@defect("days of use|on day")
class MillisecondsIn32Bits:
    """After 24.9 days the signed clock wraps, and all insulin seems to lie in the future."""

    def count_insulin(self):
        super().count_insulin()
        self.on_board_u *= self.now.minute * 60_000 < 2**31
