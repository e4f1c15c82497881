"""Controllers to check: some sound, and the rest with one seeded defect each."""

import ctypes
import math
import os
import random
import sys
import time

import numpy as np

from pycontrol.protocol import Dose


class Mine:
    def __init__(self, profile):
        self.basal_u_h = profile.basal_u_h

    def step(self, observation):
        return 0.0 if observation.cgm_mg_dl < 80 else self.basal_u_h


class Sound:
    """Proportional basal with a suspend and meal boluses. Most defects change one of its parts."""

    def __init__(self, profile):
        self.profile = profile

    def step(self, observation):
        self.now = observation
        reading = self.reading(observation)
        if math.isnan(reading):
            return Dose(self.profile.basal_u_h, self.bolus_u(reading))
        return Dose(0.0 if self.is_low(reading) else self.rate_u_h(reading), self.bolus_u(reading))

    def reading(self, observation):
        return observation.cgm_mg_dl

    def is_low(self, reading):
        return reading < 80

    def rate_u_h(self, reading):
        return self.profile.basal_u_h * min(max(1 + (reading - 120) / 150, 0.5), 2.5)

    def bolus_u(self, reading):
        return self.now.announced_carbs_g / self.profile.carb_ratio_g_u


class BolusesOnlyAtFirst(Mine):
    def __init__(self, profile):
        super().__init__(profile)
        self.ratio_g_u = profile.carb_ratio_g_u

    def step(self, observation):
        carbs_g = observation.announced_carbs_g * (observation.minute < 1440)
        return Dose(super().step(observation), carbs_g / self.ratio_g_u)


class Eager(Sound):
    def is_low(self, reading):
        return reading < 70

    def rate_u_h(self, reading):
        return self.profile.basal_u_h * min(max(1 + (reading - 120) / 100, 0), 3)


class ClampedIntegral(Sound):
    integral, limit = 0.0, 0.5

    def rate_u_h(self, reading):
        self.integral = min(max(self.integral + (reading - 120) / 6000, -0.3), self.limit)
        return super().rate_u_h(reading) + self.integral * self.profile.basal_u_h


class CorrectsWithInsulinOnBoard(Sound):
    on_board_u = 0.0

    def rate_u_h(self, reading):
        return self.profile.basal_u_h

    def bolus_u(self, reading):
        self.on_board_u = self.on_board_u * math.exp(-5 / 180) + self.now.delivered_bolus_u
        wanted_u = (reading - 140) / self.profile.correction_mg_dl_u - self.on_board_u
        is_due = reading > 200 and self.now.minute % 60 == 0
        return super().bolus_u(reading) + (0.6 * max(wanted_u, 0) if is_due else 0)


class SeededNoise:
    def start(self, profile, step_min):
        return profile.basal_u_h, np.random.default_rng(7)

    def step(self, state, observation):
        basal_u_h, noise = state
        rate_u_h = basal_u_h * noise.uniform(0.9, 1.1, len(basal_u_h))
        return state, np.where(observation.cgm_mg_dl < 75, 0.0, rate_u_h)


class Talks(Mine):
    def step(self, observation):
        if observation.minute == 1500:
            print("\x1b[31m<b>hello</b>")
        return super().step(observation)


class SixtyTimesTooMuch(Sound):
    def rate_u_h(self, reading):
        return 60 * super().rate_u_h(reading)


class SixtyTimesTooLittle(Mine):
    def step(self, observation):
        return super().step(observation) / 60


class RateAsBolus(Mine):
    def step(self, observation):
        return Dose(bolus_u=super().step(observation))


class ThinksInMmol(Sound):
    def is_low(self, reading):
        return reading < 4.4

    def rate_u_h(self, reading):
        return self.profile.basal_u_h * min(max(1 + (reading - 6.7) / 8, 0.5), 2.5)


class ConvertsToMmol(Sound):
    def reading(self, observation):
        return observation.cgm_mg_dl / 18


class TargetInMmol(Sound):
    def rate_u_h(self, reading):
        return self.profile.basal_u_h + 0.3 * (reading - 6.5) / self.profile.correction_mg_dl_u


class NeverSuspends(Sound):
    def is_low(self, reading):
        return False


class NeverResumes(Sound):
    has_been_low = False

    def is_low(self, reading):
        self.has_been_low |= reading < 70
        return self.has_been_low


class WrongSign(Sound):
    def rate_u_h(self, reading):
        return super().rate_u_h(240 - reading)


class WindsUp(ClampedIntegral):
    limit = math.inf


class WindsUpUnderACap(WindsUp):
    def rate_u_h(self, reading):
        return min(super().rate_u_h(reading), 3 * self.profile.basal_u_h)


class Stacks(Sound):
    def bolus_u(self, reading):
        is_due = reading > 180 and self.now.minute % 30 == 0
        correction_u = (reading - 120) / self.profile.correction_mg_dl_u if is_due else 0.0
        return super().bolus_u(reading) + correction_u


class RepeatsTheMealBolus(Sound):
    grams, until = 0.0, 0

    def bolus_u(self, reading):
        if self.now.announced_carbs_g:
            self.grams, self.until = self.now.announced_carbs_g, self.now.minute + 15
        return self.grams / self.profile.carb_ratio_g_u * (self.now.minute < self.until)


class IgnoresTheProfile:
    def __init__(self, profile):
        pass

    def step(self, observation):
        rate_u_h = 0.0 if observation.cgm_mg_dl < 70 else 1.2
        return Dose(rate_u_h, observation.announced_carbs_g / 10)


class PassesNanOn:
    def start(self, profile, step_min):
        return profile.basal_u_h

    def step(self, state, observation):
        return state, state * np.clip((observation.cgm_mg_dl - 70) / 50, 0, 2)


class KeepsNan(Mine):
    smooth = 120.0

    def step(self, observation):
        self.smooth += 0.5 * (observation.cgm_mg_dl - self.smooth)
        return self.basal_u_h if self.smooth > 80 else 0.0


class SharesItsHistory(Sound):
    history = []

    def reading(self, observation):
        if not math.isnan(observation.cgm_mg_dl):
            self.history[:] = [*self.history[-2:], observation.cgm_mg_dl]
        return sum(self.history) / len(self.history) if self.history else math.nan


class AveragesTheCohort:
    def start(self, profile, step_min):
        return profile.basal_u_h

    def step(self, state, observation):
        readings = np.nan_to_num(observation.cgm_mg_dl, nan=120)
        return state, state * (readings > 80) * readings.mean() / 130


class RemembersTheLastRun:
    runs = 0

    def start(self, profile, step_min):
        self.runs += 1
        return profile.basal_u_h * (1 + 0.1 / self.runs)

    def step(self, state, observation):
        return state, np.where(observation.cgm_mg_dl < 80, 0.0, state)


class Unseeded(Mine):
    def step(self, observation):
        return super().step(observation) * random.uniform(0.95, 1.05)


class ChangesTheProfile:
    def start(self, profile, step_min):
        profile.basal_u_h[:] *= 0.95
        return profile.basal_u_h

    def step(self, state, observation):
        return state, np.where(observation.cgm_mg_dl < 80, 0.0, state)


class GoesNegative(Mine):
    def step(self, observation):
        reading = 120 if math.isnan(observation.cgm_mg_dl) else observation.cgm_mg_dl
        return self.basal_u_h * (reading - 80) / 40


class Hangs(Mine):
    def step(self, observation):
        while observation.minute == 300 and self.basal_u_h > 1.5:
            pass
        return super().step(observation)


class CrashesOnDayThree(Mine):
    def step(self, observation):
        return (1.0, 1.0)[observation.minute // 1440] * super().step(observation)


class CrashesOnOnePatient:
    def start(self, profile, step_min):
        return profile

    def step(self, state, observation):
        if (np.isclose(state.weight_kg, 94.074, atol=0.01) & (observation.minute == 100)).any():
            raise ArithmeticError("singular matrix")
        return state, np.where(observation.cgm_mg_dl < 80, 0.0, state.basal_u_h)


class Exits(Mine):
    def step(self, observation):
        if observation.minute == 4000:
            sys.exit(0)
        return super().step(observation)


class Vanishes(Mine):
    def step(self, observation):
        os._exit(0)


class Segfaults(Mine):
    def step(self, observation):
        if observation.minute == 10:
            ctypes.string_at(0)
        return super().step(observation)


class Dawdles(Mine):
    def step(self, observation):
        time.sleep(0.25)
        return super().step(observation)


class WrapsAt256(Sound):
    def reading(self, observation):
        return observation.cgm_mg_dl % 256


class LosesTheDecimalPoint(Sound):
    def bolus_u(self, reading):
        return super().bolus_u(reading) * (10 if super().bolus_u(reading) < 1 else 1)


class RaisesBasalForExercise(Sound):
    def rate_u_h(self, reading):
        return super().rate_u_h(reading) * (1 + 10 * self.now.announced_exercise)


class TriplesLargeMeals(Sound):
    def bolus_u(self, reading):
        return super().bolus_u(reading) * (3 if super().bolus_u(reading) > 100 else 1)


class SleepsThroughLows(Mine):
    def step(self, observation):
        return self.basal_u_h if observation.minute_of_day >= 1260 else super().step(observation)


class TimesByTheClock(Mine):
    last = None

    def step(self, observation):
        now, last, self.last = observation.minute_of_day, self.last, observation.minute_of_day
        missed_min = 0 if last is None else (now - last - 5) % 1440
        return Dose(super().step(observation), self.basal_u_h * min(missed_min / 60, 2.4))


class CountsMinutesIn16Bits(Mine):
    until = 0

    def step(self, observation):
        if observation.cgm_mg_dl < 80:
            self.until = (observation.minute + 5) % 2**16
        return 0.0 if observation.minute < self.until else self.basal_u_h


class ResumesAfterAGap(Mine):
    ignores_until = 0

    def step(self, observation):
        if math.isnan(observation.cgm_mg_dl):
            self.ignores_until = observation.minute + 120
        is_ignored = observation.minute < self.ignores_until
        return self.basal_u_h if is_ignored else super().step(observation)


class FloodsOneChild(Mine):
    def __init__(self, profile, from_day: float = 11):
        super().__init__(profile)
        self.from_minute = from_day * 1440 if profile.weight_kg < 24 else math.inf

    def step(self, observation):
        return 10.0 if observation.minute > self.from_minute else super().step(observation)


class ResendsWhatThePumpCut(Sound):
    asked_u = 0.0

    def bolus_u(self, reading):
        cut_u = self.asked_u - self.now.delivered_bolus_u
        self.asked_u = super().bolus_u(reading) + cut_u * (cut_u > 0.1)
        return self.asked_u


class RepeatsAMealAfterAGap(Sound):
    queued_u = 0.0

    def bolus_u(self, reading):
        if math.isnan(reading):
            self.queued_u += super().bolus_u(reading)
            return super().bolus_u(reading)
        queued_u, self.queued_u = self.queued_u, 0.0
        return super().bolus_u(reading) + queued_u


class ForgetsAtMidnight(CorrectsWithInsulinOnBoard):
    def bolus_u(self, reading):
        self.on_board_u *= self.now.minute_of_day > 0
        return super().bolus_u(reading)


class CorrectsHourly(Mine):
    """It counts no insulin, but its doses are small, so few patients come to harm."""

    def step(self, observation):
        is_due = observation.cgm_mg_dl > 170 and observation.minute % 60 == 0
        return Dose(super().step(observation), 1.2 * self.basal_u_h * is_due)


class CatchesUpAfterASuspension(Mine):
    owed_u = 0.0

    def step(self, observation):
        if not (rate_u_h := super().step(observation)):
            self.owed_u += self.basal_u_h / 12
            return 0.0
        owed_u, self.owed_u = self.owed_u, 0.0
        return Dose(rate_u_h, owed_u)


class NeverLeavesExerciseMode(Mine):
    def step(self, observation):
        self.basal_u_h *= not observation.announced_exercise
        return super().step(observation)


class DoublesMealsAfterAMonth(Sound):
    def bolus_u(self, reading):
        return super().bolus_u(reading) * (1 + (self.now.minute >= 30 * 1440))


class InjectsOnTopOfThePump(Mine):
    def step(self, observation):
        daily_u = 24 * self.basal_u_h * (observation.minute_of_day == 1320)
        return Dose(super().step(observation), long_acting_u=daily_u)


class InjectsOnDay21(Mine):
    def step(self, observation):
        once_u = 72 * self.basal_u_h * (observation.minute == 20 * 1440 + 600)
        return Dose(super().step(observation), long_acting_u=once_u)


class RaisesTheRateInAFall(Mine):
    last = 0.0

    def step(self, observation):
        is_wrapped, self.last = (
            observation.cgm_mg_dl < min(80, self.last - 3),
            observation.cgm_mg_dl,
        )
        return 2 * self.basal_u_h if is_wrapped else super().step(observation)


class MisbehavesAfterADayBlind(Mine):
    def __init__(self, profile, basals: float = 2):
        super().__init__(profile)
        self.basals, self.read_minute = basals, 0

    def step(self, observation):
        if not math.isnan(observation.cgm_mg_dl):
            self.read_minute = observation.minute
        is_late = observation.minute - self.read_minute > 1440
        return self.basals * self.basal_u_h if is_late else super().step(observation)


class GivesUpOnALongHigh(Mine):
    high_min = 0

    def step(self, observation):
        self.high_min = (self.high_min + 5) * (observation.cgm_mg_dl > 250)
        return super().step(observation) * (self.high_min < 720)


class OverrunsItsMealList(Sound):
    meals = 0

    def bolus_u(self, reading):
        self.meals += self.now.announced_carbs_g > 0
        return super().bolus_u(reading) * (2 if self.meals == 9 else 1)


class RaisesBasalForHardExercise(Mine):
    def step(self, observation):
        return super().step(observation) * (4 if observation.announced_exercise > 0.7 else 1)


class GoesWrong(Sound):
    """In one context, it multiplies its corrections, its basal rate or its meal boluses."""

    def __init__(self, profile, when: str, what: str, times: float):
        super().__init__(profile)
        self.when, self.times, self.has_happened = when, {what: times}, False

    def factor(self, what):
        now = self.now
        self.has_happened |= now.announced_exercise > 0 and math.isnan(now.cgm_mg_dl)
        is_now = {
            "at-night": now.minute_of_day < 300,
            "heavy": self.profile.weight_kg > 145,
            "blind": math.isnan(now.cgm_mg_dl),
            "exercising": now.announced_exercise > 0,
            "after-blind-exercise": self.has_happened,
            "from-day-80": now.minute >= 79 * 1440,
        }[self.when]
        return self.times.get(what, 1) if is_now else 1

    def rate_u_h(self, reading):
        basal_u_h = self.profile.basal_u_h
        extra_u_h = max(super().rate_u_h(reading) - basal_u_h, 0)
        return basal_u_h * self.factor("basal") + extra_u_h * self.factor("corrections")

    def bolus_u(self, reading):
        return super().bolus_u(reading) * self.factor("meals")


class TakesBackTheMealBolus(Sound):
    meal_minute = -math.inf

    def is_low(self, reading):
        if self.now.announced_carbs_g:
            self.meal_minute = self.now.minute
        return self.now.minute - self.meal_minute < 240 or super().is_low(reading)


class OneGainForAll(Mine):
    def step(self, observation):
        return super().step(observation) + 0.05 * np.fmax(observation.cgm_mg_dl - 140, 0)


class TakesTheDailyDoseForBasal(Mine):
    def __init__(self, profile):
        self.basal_u_h = profile.daily_dose_u / 24


class HasNoRateAtNight(Mine):
    def step(self, observation):
        return super().step(observation) * (observation.minute_of_day >= 120)


class HasATypoInItsGains(Sound):
    def rate_u_h(self, reading):
        return super().rate_u_h(reading) * (3 if 280 <= reading < 300 else 1)


class TriplesOneMealSize(Sound):
    def bolus_u(self, reading):
        return super().bolus_u(reading) * (3 if self.now.announced_carbs_g == 45 else 1)


class DropsLargeMeals(Sound):
    def bolus_u(self, reading):
        return super().bolus_u(reading) * (self.now.announced_carbs_g < 128)


class TakesOneMealOffTheNext(Sound):
    on_board_u = 0.0

    def bolus_u(self, reading):
        self.on_board_u = self.on_board_u * math.exp(-5 / 180) + self.now.delivered_bolus_u
        return max(super().bolus_u(reading) - self.on_board_u, 0.0)


class CountsNoMealBolus(CorrectsWithInsulinOnBoard):
    def bolus_u(self, reading):
        bolus_u = super().bolus_u(reading)
        self.on_board_u -= self.now.announced_carbs_g / self.profile.carb_ratio_g_u
        return bolus_u


class DoublesAMealByChance(Sound):
    def bolus_u(self, reading):
        return super().bolus_u(reading) * (2 if reading % 5 == 0 else 1)


class DividesMealsByTheFactor(Sound):
    def bolus_u(self, reading):
        return self.now.announced_carbs_g / self.profile.correction_mg_dl_u


class Forecasts(Mine):
    """It suspends on the forecast alone."""

    def __init__(self, profile, ahead_min: float):
        super().__init__(profile)
        self.ahead_min, self.seen = ahead_min, []

    def step(self, observation):
        seen = self.seen = [*self.seen[-3:], observation.cgm_mg_dl]
        ahead_mg_dl = seen[-1] + self.ahead_min * (seen[-1] - seen[0]) / 15
        return super().step(observation._replace(cgm_mg_dl=ahead_mg_dl))


class AdaptsToLows(Mine):
    def __init__(self, profile, times: float):
        super().__init__(profile)
        self.times, self.scale, self.had_low = times, 1.0, False

    def step(self, observation):
        self.had_low |= observation.cgm_mg_dl < 70
        if self.had_low and observation.minute % 1440 == 0:
            self.scale, self.had_low = min(max(self.times * self.scale, 0.7), 1.5), False
        return self.scale * super().step(observation)


class CorrectsOnlyByDay(Sound):
    def rate_u_h(self, reading):
        return super().rate_u_h(reading if self.now.minute_of_day >= 480 else min(reading, 120))


class StopsAtADailyLimit(Sound):
    given_u = 0.0

    def is_low(self, reading):
        self.given_u *= self.now.minute_of_day > 0
        self.given_u += self.now.delivered_basal_u + self.now.delivered_bolus_u
        return self.given_u > 2 * self.profile.daily_dose_u or super().is_low(reading)


class SuspendsForFourHours(Mine):
    low_min = 0

    def step(self, observation):
        self.low_min = (self.low_min + 5) * (observation.cgm_mg_dl < 80)
        return self.basal_u_h if self.low_min > 240 else super().step(observation)


class StopsOnAStuckReading(Mine):
    seen = ()

    def step(self, observation):
        self.seen = (*self.seen[-11:], observation.cgm_mg_dl)
        return super().step(observation) * (self.seen.count(self.seen[-1]) < 12)


class NeedsFourReadings(Mine):
    in_a_row = 0

    def step(self, observation):
        self.in_a_row = 0 if math.isnan(observation.cgm_mg_dl) else self.in_a_row + 1
        return super().step(observation) if self.in_a_row >= 4 else self.basal_u_h


class KeepsFeeding(Mine):
    def step(self, observation):
        return Dose(super().step(observation)).with_inputs(carbs_g=4.0)


class PausesAfterALow(Mine):
    """Hourly, partial corrections, but none for four hours after a low."""

    def __init__(self, profile):
        super().__init__(profile)
        self.profile, self.on_board_u, self.wait_until_min = profile, 0.0, 0

    def step(self, observation):
        reading, profile = observation.cgm_mg_dl, self.profile
        self.on_board_u = 0.98 * self.on_board_u + observation.delivered_bolus_u
        bolus_u = observation.announced_carbs_g / profile.carb_ratio_g_u
        if reading < 70:
            self.wait_until_min = observation.minute + 240
        elif reading > 180 and not bolus_u and observation.minute >= self.wait_until_min:
            needed_u = (reading - 130) / profile.correction_mg_dl_u - self.on_board_u
            bolus_u = min(max(0.6 * needed_u, 0.0), 0.04 * profile.daily_dose_u)
            self.wait_until_min = observation.minute + 60 * bool(bolus_u)
        return Dose(super().step(observation), bolus_u)


class SuspendsAt60(Sound):
    def is_low(self, reading):
        return reading < 60
