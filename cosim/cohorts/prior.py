"""The spread of parameters between people, for drawing patients and for fitting one."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cosim.arrays import Floats, Mask
from cosim.cohorts.cohort import Cohort, Roster
from cosim.cohorts.declared import declared_population, equation_variables
from cosim.cohorts.distributions import Copula
from cosim.cohorts.populations import population_of, roster_of
from cosim.errors import InputError
from cosim.models.model import Model, Parameter

UNKNOWN_LOG_SD = 0.1  # Where neither patients nor a publication say more.
RESEMBLANCE = 0.8  # The correlation between a drawn patient and the known one it is based on.

_FEWEST_TO_LEARN_FROM = 4
_INDEPENDENT_SHARE = 0.1  # Of each variance. Thirty patients cannot pin down all correlations.
_MOST_SD = 2.5
_OUTLIER_LOG_RATIO = 2.5  # To the median. Kanderian has a rate of 1e-8 among ones near 1e-3.


@dataclass(frozen=True, kw_only=True)
class Prior:
    """All arrays are natural logarithms of parameters, in the order of `names`."""

    names: tuple[str, ...]
    mean: Floats
    covariance: Floats  # Positive definite.
    lower: Floats
    upper: Floats
    centres: Floats  # (patient, parameter): those that it was learnt from. May have no rows.
    uniform: Mask  # These are drawn evenly between their limits, on the linear scale.
    fixed: dict[str, float]  # What all its patients share, where that is not the model's default.
    declared: Copula  # Further parameters, which are independent of those in `names`.

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Floats]:
        """Return parameter values. The model may still refuse some of these patients."""
        shape = (count, len(self.names))
        offsets = rng.standard_normal(shape) @ np.linalg.cholesky(self.covariance).T
        if len(self.centres):
            # This mixture keeps the mean and covariance, and children stay apart from adults.
            centres = self.centres[rng.integers(len(self.centres), size=count)] - self.mean
            offsets = RESEMBLANCE * centres + np.sqrt(1 - RESEMBLANCE**2) * offsets
        # Mirrored at the limits, since clipping would pile patients up on them.
        width = self.upper - self.lower
        folded = self.upper - np.abs((self.mean + offsets - self.lower) % (2 * width) - width)
        even = rng.uniform(np.exp(self.lower), np.exp(self.upper), shape)
        values = six_digits(np.where(self.uniform, even, np.exp(folded)))
        shared = {name: np.full(count, value) for name, value in self.fixed.items()}
        for name, drawn in self.declared.draw(rng, count).items():
            bounds = self.declared.marginals[name]
            shared[name] = (np.sign(drawn) * six_digits(abs(drawn))).clip(bounds.low, bounds.high)
        return shared | dict(zip(self.names, np.ascontiguousarray(values.T), strict=True))


def population_prior(model: Model, around: Cohort | Roster | None = None) -> Prior:
    """Return the model's usual population, or one learnt from the patients in `around` alone.

    What the model declares comes before its family's patients, and after those in `around`.
    """
    population, is_chosen = population_of(model), around is not None
    if around is None and population.sets["all"].table:
        around = roster_of(model, population.sets["all"])
    columns = {} if around is None else around.parameters
    typical = {name: float(np.sort(values)[len(values) // 2]) for name, values in columns.items()}
    varied = {
        name: np.log(values)
        for name, values in sorted(columns.items())
        if values.min() > 0 and values.max() > values.min()
    }
    if around is None or len(around) < _FEWEST_TO_LEARN_FROM:
        varied = {}
    declared = declared_population(model, _defaults(model) | typical)
    declared = declared.without(varied if is_chosen else ())
    if varied := {name: logs for name, logs in varied.items() if name not in declared.marginals}:
        return _learnt(model, varied, typical, declared)
    return _stated(model, typical, declared)


def quantities(model: Model, values: dict[str, float] | None = None) -> list[str]:
    """Return the parameters that may vary if nothing is known, among `values` or else all."""
    whole = {name for name, about in equation_variables(model).items() if about.type != "Real"}
    return [
        name
        for name, value in (_defaults(model) if values is None else values).items()
        if name not in whole and _is_quantity(model.parameters[name], value)
    ]


def _defaults(model: Model) -> dict[str, float]:
    return {name: about.default for name, about in model.parameters.items()}


def _learnt(
    model: Model, logs: dict[str, Floats], typical: dict[str, float], declared: Copula
) -> Prior:
    centres = np.column_stack(list(logs.values()))
    median = np.median(centres, axis=0)
    centres = np.clip(centres, median - _OUTLIER_LOG_RATIO, median + _OUTLIER_LOG_RATIO)
    covariance = np.atleast_2d(np.cov(centres, rowvar=False))
    independent = np.diag(np.diag(covariance))
    # A model may allow less than the patients of the one that it extends.
    lower, upper = centres.min(axis=0), centres.max(axis=0)
    abouts = [model.parameters[name] for name in logs]
    least, most = np.log(np.maximum([(a.minimum, a.maximum) for a in abouts], 1e-300)).T
    overlaps = (least < upper) & (most > lower) & (least < most)
    return Prior(
        names=tuple(logs),
        mean=centres.mean(axis=0),
        covariance=covariance + _INDEPENDENT_SHARE * (independent - covariance),
        lower=np.where(overlaps, np.maximum(lower, least), lower),
        upper=np.where(overlaps, np.minimum(upper, most), upper),
        centres=centres,
        uniform=np.zeros(len(logs), dtype=bool),
        fixed=_not_default(model, typical, besides=[*logs, *declared.marginals]),
        declared=declared,
    )


def _stated(model: Model, typical: dict[str, float], declared: Copula) -> Prior:
    population = population_of(model)
    middle = _defaults(model) | typical
    log_sd = dict(population.log_sd)
    if not log_sd and not population.uniform and (model.family or not declared.marginals):
        unknown = quantities(model, typical if model.family else middle)
        log_sd = dict.fromkeys(unknown, UNKNOWN_LOG_SD)
    rows = {}  # Mean, variance and limits.
    for name in sorted(
        {*log_sd, *population.uniform} & (model.parameters.keys() - declared.marginals)
    ):
        if name in population.uniform:
            low, high = population.uniform[name]
            logs = np.log(np.linspace(low, high, 1001))
            mean, variance = logs.mean(), logs.var()
        elif middle[name] > 0:
            mean, variance = np.log(middle[name]), log_sd[name] ** 2
            low, high = middle[name] * np.exp(_MOST_SD * log_sd[name] * np.array([-1, 1]))
        else:
            continue
        about = model.parameters[name]
        if not model.family and _may_be_share(about, middle[name]):
            high = min(high, 1)
        rows[name] = mean, variance, *np.log([max(low, about.minimum), min(high, about.maximum)])
    if not rows and not declared.marginals:
        raise InputError(
            f"{model.name} has no parameter that a sample could vary. Use its one patient, "
            "or list patients in a cohort file."
        )
    means, variances, lower, upper = np.array(list(rows.values())).reshape(-1, 4).T
    return Prior(
        names=tuple(rows),
        mean=means,
        covariance=np.diag(variances),
        lower=lower,
        upper=upper,
        centres=np.empty((0, len(rows))),
        uniform=np.array([name in population.uniform for name in rows], dtype=bool),
        fixed=_not_default(model, typical, besides=[*rows, *declared.marginals]),
        declared=declared,
    )


def _is_quantity(about: Parameter, value: float) -> bool:
    """Zero, a bare one and a value on its limit are most likely switches or neutral factors."""
    neutral = value == 1 and about.unit in ("", "1")
    return value > 0 and about.minimum < value < about.maximum and not neutral


def _may_be_share(about: Parameter, value: float) -> bool:
    """Such as a bioavailability whose author left out `max=1`."""
    return value < 1 and about.unit in ("", "1") and about.maximum == np.inf


def _not_default(
    model: Model, values: dict[str, float], besides: Collection[str]
) -> dict[str, float]:
    return {
        name: value
        for name, value in values.items()
        if name not in besides and value != model.parameters[name].default
    }


def six_digits(values: Floats) -> Floats:
    """Short in a file, and the same on processors whose last bits differ."""
    scale = 10.0 ** (5 - np.floor(np.log10(np.where(values > 0, values, 1.0))))
    return np.round(values * scale) / scale
