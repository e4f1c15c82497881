"""Breeds days that score ever higher, on several aims at once."""

import numpy as np

from cosim.arrays import Floats, Mask
from pycontrol.check.jobs import WIDEST
from pycontrol.check.space import COUNT, GENES, KIND, PATIENT_ROW, PRESENT, SIZE, TIME, Space

_FIRST_GENERATION, _GROWTH = 16, 0.15
_LEAST_PARENTS, _PARENT_SHARE = 4, 0.01


class Population:
    """Call `breed`, then `learn` with the scores, in turns. Every day that was tried is kept."""

    def __init__(self, space: Space, aims: int, random: np.random.Generator) -> None:
        self._space, self._random = space, random
        self._genes, self.scores = space.sample(random, 0), np.empty((aims, 0))

    def __len__(self) -> int:
        return len(self._genes)

    def breed(self, weights: Floats, most: int) -> Floats:
        """Return the next generation's genes. `weights` shares it among the aims.

        What they leave of 1 goes to newcomers. Generations start small, to learn early, and grow,
        to run efficiently.
        """
        random, tried = self._random, len(self)
        count = min(max(_FIRST_GENERATION, round(_GROWTH * tried)), WIDEST, most)
        young = _harsh(self._space, random, count)
        if tried:
            best = np.argsort(-self.scores, axis=1, kind="stable")
            pool = min(tried, max(_LEAST_PARENTS, round(_PARENT_SHARE * tried)))
            aims = random.choice(len(weights), count, p=weights / weights.sum())
            ranks = (pool * random.random((2, count)) ** 2).astype(int)
            mother, father = self._genes[best[aims, ranks]]
            has_parent = random.random(count) < weights.sum()
            young[has_parent] = _offspring(mother, father, young, random)[has_parent]
        return young

    def learn(self, genes: Floats, scores: Floats) -> None:
        """`scores` has the shape (aim, day)."""
        self._genes = np.concatenate([self._genes, genes])
        self.scores = np.hstack([self.scores, scores])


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
