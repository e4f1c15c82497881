"""Finds the body and the days that explain a record, and draws others that do so too.

Free days can explain anything, and the joint optimum favours a body that needs little of them.
So the body is judged with the days integrated out, under the model linearised in the days, as in
first-order conditional estimation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded

from cosim.arrays import Floats, Integers
from cosim.errors import InputError
from cosim.fitting.candidates import Simulator, Space
from cosim.fitting.problem import FOOD, KINDS, LIVER, Readings, Unknowns
from cosim.kernels.compiling import compiled

ROUNDS = 16
_SCREENED, _BEST_SCREENED = 256, 16
_SETTLING_ROUNDS = 3  # In the last ones only the days move.
_BODY_NUDGE, _BODY_STRIDE = 0.03, 1.5  # In the prior's SDs.
_TOWARDS_LOG = 0.25  # The step along which the days are extrapolated to the log alone.
_DAMPING = 0.75
# Drift stands for what the model lacks. The more of it there is, the less the readings count.
_CALM_SD, _LEAST_EVIDENCE = 0.1, 0.25
_WIDENING = 1.6  # Of the members' spread. With it, 90 % intervals held for hidden people.
_SENSOR_SD_MG_DL, _SENSOR_SDS_MG_DL = 10.0, (4.0, 25.0)
_BIAS_SD_MG_DL = 7.0  # A sensor's lasting error, which its own readings cannot reveal.
_PRIOR_COUNT = 1.0  # What the population's spread counts for, in unknowns.
_CRUMB_G, _INNER_ROUNDS, _PIN = 0.2, 3, 10.0
_PROBES = 12
_DRAW_ROUNDS, _DRAWN_TOGETHER = 16, 128


@dataclass(frozen=True)
class Problem:
    simulator: Simulator
    space: Space
    unknowns: Unknowns
    readings: Readings

    def glucose(self, bodies: Floats, values: Floats) -> Floats:
        """Return (reading, candidate) for (candidate, score) and (unknown, candidate)."""
        stepped = self.simulator.run(self.space.values(bodies), self.unknowns.days(values))
        return self.readings.among(stepped)


class Estimate:
    """The best body and days so far, and the problem linearised there."""

    def __init__(self, problem: Problem, body: Floats) -> None:
        self.problem, self.body = problem, body
        self.values = np.zeros(len(problem.unknowns))
        self.sds, self.sensor_sd_mg_dl = KINDS.sd.copy(), _SENSOR_SD_MG_DL
        self._food_g = np.ones(len(problem.unknowns.of[FOOD]))

    def linearise(self) -> bool:
        """Return whether the patient can be simulated."""
        unknowns, readings, n_body = self.problem.unknowns, self.problem.readings, len(self.body)
        bodies = self.body + _BODY_NUDGE * np.eye(n_body + 1, n_body, -1)
        sizes, nudges = unknowns.nudges(self.values)
        own = self.values[:, None].repeat(n_body + 1, axis=1)
        glucose = self.problem.glucose(
            np.vstack([bodies, bodies, np.tile(self.body, (unknowns.width, 1))]),
            np.hstack([own, own * (1 - _TOWARDS_LOG), own[:, :1] + nudges]),
        )
        lived, nearer, nudged = np.hsplit(glucose, [n_body + 1, 2 * n_body + 2])
        if np.isnan(lived[:, 0] + nearer[:, 0]).any():
            return False

        def change(tried: Floats, centre: Floats) -> Floats:  # It is 0 at the model's edge.
            return readings.whiten(np.nan_to_num(tried - centre[:, :1]))

        self.logged_mg_dl = (logged := lived + (nearer - lived) / _TOWARDS_LOG)[:, :1]
        self.errors = readings.whiten(readings.errors(lived[:, :1]))[:, 0]
        self._body_slopes = change(lived[:, 1:], lived) / _BODY_NUDGE
        self._logged_slopes = change(logged[:, 1:], logged) / _BODY_NUDGE
        band, places = unknowns.slopes(readings.minute, change(nudged, lived), sizes)
        rows = unknowns.width * np.arange(len(band) + 1)
        shape = len(band), len(unknowns)
        self.slopes = sparse.csr_array((band.ravel(), places.ravel(), rows), shape)
        self._products = _banded_products(band, places[:, 0].copy(), len(unknowns))
        self._factorise()
        return True

    def _factorise(self, pins: Floats | float = 0.0) -> None:
        unknowns = self.problem.unknowns
        sds = self.sds[unknowns.kind]
        # Reweighted least squares: at its fixed point, this is the exponential prior.
        sds[unknowns.of[FOOD]] *= np.sqrt(unknowns.food_mean_g * (self._food_g + _CRUMB_G))
        self.prior = sparse.diags_array(1 / sds) @ unknowns.innovations
        lower = sparse.tril(self.prior.T @ self.prior).tocoo()
        band = self._products / self.sensor_sd_mg_dl**2
        band[lower.col, lower.row - lower.col] += lower.data
        band[:, 0] += pins
        self._root = cholesky_banded(band.T, lower=True, check_finite=False)

    def explaining(self, errors: Floats, pull: Floats | float = 0.0) -> Floats:
        """Return the days that explain whitened errors best. `pull` is the prior's."""
        pull = self.slopes.T @ errors / self.sensor_sd_mg_dl**2 + pull
        return cho_solve_banded((self._root, True), pull, check_finite=False)

    def body_gain(self) -> tuple[Floats, Floats]:
        """Return the body's precision, and the matrix that turns whitened errors into a pull."""
        slopes = self._logged_slopes
        left = slopes - self.slopes @ self.explaining(slopes)
        evidence = np.clip(_CALM_SD / self.sds[LIVER], _LEAST_EVIDENCE, 1.0)
        gain = left.T * (evidence / self.sensor_sd_mg_dl**2)
        precision = gain @ slopes
        return (precision + precision.T) / 2 + np.eye(len(self.body)), gain

    def improve(self, rng: np.random.Generator, *, with_body: bool) -> None:
        unknowns = self.problem.unknowns
        unexplained = self.errors + self.slopes @ self.values  # By the log alone.
        if with_body:
            precision, gain = self.body_gain()
            step = _DAMPING * np.linalg.solve(precision, gain @ unexplained - self.body)
            step *= min(1.0, _BODY_STRIDE / max(float(np.linalg.norm(step)), 1e-9))
            self.body, unexplained = self.body + step, unexplained - self._body_slopes @ step
        values, pins, pull = self.explaining(unexplained), *np.zeros((2, len(unknowns)))
        for _ in range(_INNER_ROUNDS):
            self._food_g = values[unknowns.of[FOOD]].clip(0)
            # What has passed a limit is held there, so that others explain what it cannot.
            limited = unknowns.limited(values[:, None])[:, 0]
            passed = (limited != values) & (unknowns.kind != FOOD)
            pins[passed] = unknowns.about.nudge[passed] ** -2 * _PIN
            pull[passed] = (pins * limited)[passed]
            self._factorise(pins)
            values = self.explaining(unexplained, pull)
        if with_body:
            self._learn_spreads(values, unexplained - self.slopes @ values, rng)
        stride = unknowns.about.stride
        moved = self.values + (_DAMPING * (values - self.values)).clip(-stride, stride)
        self.values = unknowns.limited(moved[:, None])[:, 0]

    def _learn_spreads(self, values: Floats, errors: Floats, rng: np.random.Generator) -> None:
        """MacKay's update: a spread is the sum of squares over the unknowns that are determined."""
        kind = self.problem.unknowns.kind
        probes = rng.choice([-1.0, 1.0], (len(errors), _PROBES))
        shares = ((self.slopes.T @ probes) * self.explaining(probes)).mean(axis=1)
        counts = np.bincount(kind, shares, len(KINDS)).clip(0)
        squares = np.bincount(kind, (self.prior @ values) ** 2, len(KINDS)) * self.sds**2
        variances = (squares + _PRIOR_COUNT * KINDS.sd * self.sds) / (counts + _PRIOR_COUNT)
        self.sds = np.sqrt(variances).clip(KINDS.least_sd, KINDS.most_sd)
        sensor_variance = errors @ errors / max(len(errors) - counts.sum(), 1)
        self.sensor_sd_mg_dl = float(np.clip(np.sqrt(sensor_variance), *_SENSOR_SDS_MG_DL))


@compiled
def _banded_products(band: Floats, firsts: Integers, size: int) -> Floats:
    """Return J'J as (column, distance below the diagonal). Row i of J starts at `firsts[i]`."""
    width = band.shape[1]
    products = np.zeros((size, width))
    for row in range(len(band)):
        for place in range(width):
            slope, later, sums = band[row, place], band[row, place:], products[firsts[row] + place]
            for below in range(width - place):
                sums[below] += slope * later[below]
    return products


def search(problem: Problem, rng: np.random.Generator, tick: Callable[[int], None]) -> Estimate:
    """Return the best estimate, from the prior's draws that follow the log best."""
    drawn = rng.standard_normal((_SCREENED, len(problem.space.names)))
    drawn[0] = 0
    glucose = problem.glucose(drawn, np.zeros((len(problem.unknowns), _SCREENED)))
    misfits = np.abs(problem.readings.errors(glucose)).mean(axis=0)
    best = drawn[np.argsort(misfits)[: min(_BEST_SCREENED, np.isfinite(misfits).sum())]]
    starts = (Estimate(problem, body) for body in [best.mean(axis=0), *best]) if len(best) else ()
    if (estimate := next((each for each in starts if each.linearise()), None)) is None:
        raise InputError(
            f"None of {_SCREENED} candidate patients can be simulated with this record. "
            "Check the units of insulin and carbohydrate, or choose another model."
        )
    for done in range(ROUNDS):
        tick(done)
        body, values = estimate.body, estimate.values
        estimate.improve(rng, with_body=done < ROUNDS - _SETTLING_ROUNDS)
        for share in (0.5, 0.25, 0.0):  # Go back towards the last patient who could be simulated.
            if estimate.linearise():
                break
            estimate.body = body + share * (estimate.body - body)
            estimate.values = values + share * (estimate.values - values)
    return estimate


def draw_members(best: Estimate, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return bodies (member, score) and their days (unknown, member). The first is the best fit."""
    n_body, n_values = len(best.body), len(best.values)
    # Opposite pairs keep a small ensemble centred.
    halves = rng.standard_normal((count // 2, 1, n_body + n_values + len(best.errors) + 1))
    draws = np.hstack([halves, -halves]).reshape(-1, halves.shape[2])
    draws = np.vstack([np.zeros(draws.shape[1]), draws])[:count]
    bodies, values = [], []
    for first in range(0, count, _DRAWN_TOGETHER):
        scores, shifts, jitter, offsets = np.split(
            draws[first : first + _DRAWN_TOGETHER].T, [n_body, n_body + n_values, -1]
        )
        bodies.append(_draw_bodies(best, scores))
        biases = best.problem.readings.whiten(np.tile(_BIAS_SD_MG_DL * offsets, (len(jitter), 1)))
        values.append(_draw_days(best, bodies[-1], shifts, jitter * best.sensor_sd_mg_dl + biases))
    return np.vstack(bodies), np.hstack(values)


def _draw_bodies(best: Estimate, scores: Floats) -> Floats:
    """Parameters trade off along curved valleys, so each straight step is bent back into them."""
    problem, (precision, gain) = best.problem, best.body_gain()
    steps = _WIDENING * np.linalg.solve(np.linalg.cholesky(precision).T, scores)
    own = best.values[:, None].repeat(scores.shape[1], axis=1)
    bent, kept = steps.copy(), np.zeros_like(steps)
    for _ in range(4):
        bodies = np.tile(best.body + bent.T, (2, 1))
        glucose = problem.glucose(bodies, np.hstack([own, own * (1 - _TOWARDS_LOG)]))
        lived, nearer = np.hsplit(glucose, 2)
        logged = lived + (nearer - lived) / _TOWARDS_LOG
        runs = np.isfinite(logged).all(axis=0)
        kept[:, runs] = bent[:, runs]
        steps[:, ~runs] /= 2
        changes = problem.readings.whiten(np.nan_to_num(logged - best.logged_mg_dl))
        missed = steps - np.linalg.solve(precision, gain @ changes + bent)
        missed *= _BODY_STRIDE / np.linalg.norm(missed, axis=0).clip(_BODY_STRIDE)
        bent = np.where(runs, bent + _DAMPING * missed, steps)
    return best.body + kept.T


def _draw_days(best: Estimate, bodies: Floats, shifts: Floats, jitter: Floats) -> Floats:
    """Each member fits jittered readings under a shifted prior, with the best fit's slopes."""
    problem, count = best.problem, len(bodies)
    stride = problem.unknowns.about.stride[:, None]
    values = best.values[:, None].repeat(count, axis=1)
    kept, kept_costs, shares = values, np.full(count, np.inf), np.ones(count)
    steps = np.zeros_like(values)
    for _ in range(_DRAW_ROUNDS):
        errors = problem.readings.errors(problem.glucose(bodies, values))
        errors, apart = problem.readings.whiten(errors) + jitter, shifts - best.prior @ values
        costs = (errors**2).sum(axis=0) / best.sensor_sd_mg_dl**2 + (apart**2).sum(axis=0)
        gains = costs < kept_costs
        kept, kept_costs = np.where(gains, values, kept), np.where(gains, costs, kept_costs)
        wanted = best.explaining(np.nan_to_num(errors), best.prior.T @ apart)
        steps = np.where(gains, wanted.clip(-stride, stride), steps)
        shares = np.where(gains, np.minimum(1.5 * shares, _DAMPING), shares / 2)
        values = kept + shares * steps
    return kept
