"""Moves many candidates at once towards their most probable unknowns, by damped Gauss-Newton."""

from dataclasses import dataclass

import numpy as np

from cosim.arrays import Floats
from cosim.fitting.noise import Noise, whiten
from cosim.fitting.problem import Problem

_DAMPINGS = np.array([0.0, 2.0, 20.0, 300.0, 1e4])  # In units of the prior's precision.
_OUTLIER_SD = 2.5  # Beyond this an error counts in proportion, not squared (Huber).


@dataclass(frozen=True)
class Aim:
    """What each candidate is drawn to. Zeros give the best fit, and draws a posterior sample."""

    centres: Floats  # (candidate, unknown), in place of the prior's mean.
    jitter: Floats  # (reading, candidate), added to the whitened errors.

    @classmethod
    def at_best(cls, problem: Problem, count: int) -> "Aim":
        n_readings = len(problem.readings.minute)
        return cls(np.zeros((count, problem.size)), np.zeros((n_readings, count)))


def outlier_weights(whitened: Floats) -> Floats:
    return _OUTLIER_SD / np.maximum(np.abs(whitened), _OUTLIER_SD)


def assess(problem: Problem, noise: Noise, aim: Aim, tried: Floats) -> tuple[Floats, Floats]:
    """Return the costs (candidate, try) and whitened errors of (candidate, try, unknown)."""
    rows = tried.reshape(-1, problem.size)
    errors = problem.errors(rows, problem.glucose(rows)).reshape(-1, *tried.shape[:2])
    return _costs(problem, noise, aim, tried, errors)


def descend(
    problem: Problem, noise: Noise, aim: Aim, unknowns: Floats, rounds: int, enough: float = 0.2
) -> tuple[Floats, Floats]:
    """Return the candidates and their costs, after `rounds` or once none gains `enough`."""
    precision = problem.spreads(noise) ** -2
    everyone = np.arange(len(unknowns))
    for _ in range(rounds):
        errors, slopes = problem.linearised(unknowns, noise)
        costs, whitened = _costs(problem, noise, aim, unknowns[:, None], errors[:, :, None])
        slopes = whiten(noise, problem.readings.minute, slopes)[0].transpose(1, 0, 2)
        weighted = slopes * outlier_weights(whitened).transpose(1, 0, 2)
        curvature = weighted.mT @ slopes
        inverses = np.linalg.inv(
            curvature[:, None] + (1 + _DAMPINGS[:, None, None]) * np.diag(precision)
        )
        pull = (whitened + aim.jitter[:, :, None]).transpose(1, 2, 0) @ weighted
        pull -= ((unknowns - aim.centres) * precision)[:, None]
        steps = (inverses @ pull[..., None])[..., 0]
        straight = unknowns[:, None] + steps
        straight_costs, reached = assess(problem, noise, aim, straight)

        # Parameters trade off along curved valleys. A second solve bends each step back into them.
        missed = (reached - whitened).transpose(1, 2, 0) + steps @ slopes.mT
        bent = straight + (inverses @ (np.nan_to_num(missed) @ weighted)[..., None])[..., 0]
        options = np.concatenate([unknowns[:, None], straight, bent], axis=1)
        costs = np.hstack([costs, straight_costs, assess(problem, noise, aim, bent)[0]])
        unknowns = options[everyone, costs.argmin(axis=1)]
        if (costs[:, 0] - costs.min(axis=1)).max() < enough:
            break
    return unknowns, costs.min(axis=1)


def _costs(
    problem: Problem, noise: Noise, aim: Aim, tried: Floats, errors: Floats
) -> tuple[Floats, Floats]:
    """Minus the logarithm of the posterior. It is infinite for a candidate who cannot run."""
    broken = np.isnan(errors).any(axis=0)
    whitened = whiten(noise, problem.readings.minute, np.nan_to_num(errors))[0]
    clipped = np.clip(whitened, -_OUTLIER_SD, _OUTLIER_SD)
    misfit = (clipped * (whitened - clipped / 2 + aim.jitter[:, :, None])).sum(axis=0)
    distance = (((tried - aim.centres[:, None]) / problem.spreads(noise)) ** 2).sum(axis=2) / 2
    return np.where(broken, np.inf, misfit + distance), np.where(broken, np.nan, whitened)
