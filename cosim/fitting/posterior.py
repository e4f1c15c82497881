"""Finds the best candidate, the size of each kind of error, and candidates that fit as well."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from cosim.arrays import Floats
from cosim.errors import InputError
from cosim.fitting.descent import Aim, assess, descend, outlier_weights
from cosim.fitting.noise import LEAST, MOST, Noise, whiten
from cosim.fitting.problem import Problem

_SCREENED = 1024
_HEATS = ((32, 2), (16, 2), (8, 3), (3, 4))  # How many starts go on, and for how many rounds.
_FIRST_STEPS = np.array([1.0, 0.5, 0.2, 0.0])
_COARSE_TRIES = 5
_DRAW_ROUNDS = 4
_LEAST_HIDDEN_BIAS = 0.75
_DRAWN_TOGETHER = 16  # This bounds the memory of their slopes.


def search(problem: Problem, rng: np.random.Generator) -> tuple[Floats, Noise]:
    """Return the best unknowns from several starts, which are the best of many prior draws."""
    noise = Noise()
    drawn = np.zeros((_SCREENED, problem.size))
    drawn[1:, problem.body] = rng.standard_normal((_SCREENED - 1, problem.body.stop))
    drawn[: _SCREENED // 2] /= 2
    costs = assess(problem, noise, Aim.at_best(problem, 1), drawn[None])[0][0]
    if not np.isfinite(costs).any():
        raise InputError(
            f"None of {_SCREENED:,} candidate patients can be simulated with this record. "
            "Check the units of insulin and carbohydrate, or choose another model."
        )
    starts = drawn
    for count, rounds in _HEATS:
        starts = starts[np.argsort(costs)[: min(count, np.isfinite(costs).sum())]]
        starts, costs = descend(problem, noise, Aim.at_best(problem, len(starts)), starts, rounds)
        noise = learn_noise(problem, starts[costs.argmin()], noise)
    return refine(problem, starts[costs.argmin()], noise)


def refine(problem: Problem, best: Floats, noise: Noise) -> tuple[Floats, Noise]:
    for _ in range(2):
        noise = learn_noise(problem, best, noise)
        best = descend(problem, noise, Aim.at_best(problem, 1), best[None], rounds=5)[0][0]
    return best, noise


def learn_noise(problem: Problem, best: Floats, noise: Noise) -> Noise:
    """Return the sizes of error that make the readings likeliest, with the model linearised."""
    minutes = problem.readings.minute
    errors, slopes = (part[:, 0] for part in problem.linearised(best[None]))
    columns = np.column_stack([slopes, errors + slopes @ best])
    products: dict[tuple[float, ...], tuple[Floats, float]] = {}

    def surprise(logs: Floats) -> float:
        tried = Noise(*np.exp(logs))
        if (in_time := tried[:4]) not in products:  # The other sizes only scale the unknowns.
            whitened, log_size = whiten(tried, minutes, columns)
            products[in_time] = whitened.T @ whitened, log_size
        product, log_size = products[in_time]
        spreads = problem.spreads(tried)
        root = cho_factor(product[:-1, :-1] + np.diag(spreads**-2), check_finite=False)
        explained = product[-1, :-1] @ cho_solve(root, product[-1, :-1], check_finite=False)
        occam = np.log(np.diag(root[0]) * spreads).sum()
        return float((product[-1, -1] - explained) / 2 + log_size + occam)

    bounds = np.log([LEAST, MOST]).T
    # The slope vanishes towards a lower limit, so each size first tries its whole range.
    first = np.clip(np.log(noise), *bounds.T)
    for size, (least, most) in enumerate(bounds):
        tries = np.tile(first, (_COARSE_TRIES + 1, 1))
        tries[1:, size] = np.linspace(least, most, _COARSE_TRIES)
        first = min(tries, key=surprise)
    options = {"maxiter": 12, "ftol": 3e-5, "eps": 1e-4}
    found = minimize(surprise, first, method="L-BFGS-B", bounds=bounds, options=options)
    return Noise(*np.exp(found.x).tolist())


def covariance_at(problem: Problem, best: Floats, noise: Noise) -> tuple[Floats, Floats]:
    """Return the unknowns' covariance if the model were linear, and the whitened slopes."""
    errors, slopes = (
        whiten(noise, problem.readings.minute, part[:, 0])[0]
        for part in problem.linearised(best[None], noise)
    )
    weighted = slopes * outlier_weights(errors)[:, None]
    precision: Floats = weighted.T @ slopes + np.diag(problem.spreads(noise) ** -2)
    return np.linalg.inv(precision).astype(np.float64), weighted


def draw_members(
    problem: Problem, best: Floats, noise: Noise, count: int, rng: np.random.Generator
) -> Floats:
    """Return posterior draws: each is the best fit to jittered readings under a shifted prior."""
    # A sensor that does not drift can still be biased, and no reading would show it.
    noise = noise._replace(calibration=max(noise.calibration, _LEAST_HIDDEN_BIAS))
    covariance, slopes = covariance_at(problem, best, noise)
    spreads = problem.spreads(noise)
    # Opposite pairs keep a small ensemble centred.
    halves = rng.standard_normal((count // 2 + 1, 1, problem.size + len(slopes)))
    draws = np.hstack([halves, -halves]).reshape(-1, halves.shape[2])[:count]
    members = [np.empty((0, problem.size))]
    for first in range(0, count, _DRAWN_TOGETHER):
        shifts, jitter = np.hsplit(draws[first : first + _DRAWN_TOGETHER], [problem.size])
        aim = Aim(shifts * spreads, jitter.T)
        steps = (shifts / spreads + jitter @ slopes) @ covariance
        tried = best + _FIRST_STEPS[:, None] * steps[:, None]
        starts = tried[np.arange(len(tried)), assess(problem, noise, aim, tried)[0].argmin(axis=1)]
        members.append(descend(problem, noise, aim, starts, _DRAW_ROUNDS, enough=1)[0])
    return np.vstack(members)
