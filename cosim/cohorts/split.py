"""Splits a cohort into patients to tune on and patients to report on."""

import numpy as np

from cosim.cohorts.cohort import Cohort
from cosim.errors import InputError
from cosim.randomness import generator


def split_cohort(cohort: Cohort, test_share: float = 0.25, seed: int = 0) -> tuple[Cohort, Cohort]:
    """Return the training and the test set, each in the cohort's order.

    Groups, which are the names up to their `#`, are shared out in proportion. The result does not
    depend on the order of the patients.
    """
    n_test = round(test_share * len(cohort)) if 0 < test_share < 1 else 0
    if not 0 < n_test < len(cohort):
        raise InputError(
            f"A test share of {test_share:g} of {len(cohort)} patients leaves one set empty. "
            "Give a share between 0 and 1 that leaves a patient in each."
        )
    rng = generator(seed, "cohort", "split")
    shuffled = rng.permutation(np.argsort(cohort.names))
    groups = np.array([name.rpartition("#")[0] for name in cohort.names])
    grouped = shuffled[np.argsort(groups[shuffled], kind="stable")]
    # Evenly spaced picks along the groups give each its share.
    picks = ((np.arange(n_test) + rng.random()) * len(cohort) / n_test).astype(int)
    return cohort.take(np.sort(np.delete(grouped, picks))), cohort.take(np.sort(grouped[picks]))
