"""Breeds days that score ever higher, on several aims at once."""

from collections.abc import Callable, Iterator

import numpy as np

from cosim.arrays import Floats, Mask
from pycontrol.check.space import COUNT, GENES, KIND, PATIENT_ROW, PRESENT, SIZE, TIME, Space

_FIRST_GENERATION, _GROWTH, _WIDEST = 16, 0.15, 1024
_NEWCOMERS = 0.15  # The share of each generation that has no parent.
_LEAST_PARENTS, _PARENT_SHARE = 4, 0.01


def evolve(
    space: Space,
    rate: Callable[[Floats], Floats],
    shares: Callable[[Floats], Floats],
    candidates: int,
    random: np.random.Generator,
) -> Iterator[int]:
    """Try `candidates` days, and after each generation yield how many have been tried.

    `rate` takes genes and returns scores with the shape (aim, day). `shares` takes each aim's best
    score, and returns its weight in the next generation. Generations start small, to learn early,
    and grow, to run efficiently.
    """
    genes, rated = space.sample(random, 0), list[Floats]()
    while (tried := len(genes)) < candidates:
        count = min(max(_FIRST_GENERATION, round(_GROWTH * tried)), _WIDEST, candidates - tried)
        young = _harsh(space, random, count)
        if tried:
            scores = np.hstack(rated)
            weights, best = shares(scores.max(axis=1)), np.argsort(-scores, axis=1, kind="stable")
            pool = min(tried, max(_LEAST_PARENTS, round(_PARENT_SHARE * tried)))
            aims = random.choice(len(weights), count, p=weights / weights.sum())
            ranks = (pool * random.random((2, count)) ** 2).astype(int)
            mother, father = genes[best[aims, ranks]]
            has_parent = random.random(count) > _NEWCOMERS
            young[has_parent] = _offspring(mother, father, young, random)[has_parent]
        genes = np.concatenate([genes, young])
        rated.append(rate(young))
        yield len(genes)


def _harsh(space: Space, random: np.random.Generator, count: int) -> Floats:
    """Draw days from nearly empty to full, with events nearer to the bounds than even draws."""
    genes = space.sample(random, count)
    genes[..., PRESENT] **= random.choice([0.5, 1, 2.5], (count, 1))
    genes[..., SIZE:] = random.beta(0.5, 0.3, genes[..., SIZE:].shape)
    space.gather(genes, 0.6, random)
    return genes


def _offspring(
    mother: Floats, father: Floats, fresh: Floats, random: np.random.Generator
) -> Floats:
    count, rows, _ = mother.shape

    def chance(share: float, *shape: int) -> Mask:
        return random.random((count, *shape)) < share

    genes = np.where(chance(0.5, 1, 1) & chance(0.5, rows, 1), father, mother)
    spread = random.choice([0.05, 0.15, 0.4], (count, 1, 1))
    nudges = spread * random.standard_normal(genes.shape) * chance(0.5, rows, GENES)
    genes[..., TIME : COUNT + 1] += nudges[..., TIME : COUNT + 1]
    genes = np.where(chance(0.06, rows, GENES) | chance(0.06, rows, 1), fresh, genes)
    genes[..., PRESENT] *= ~chance(0.08, rows)
    moves = chance(0.2)
    genes[moves, PATIENT_ROW, KIND] = fresh[moves, PATIENT_ROW, KIND]
    return genes.clip(0, 1)
