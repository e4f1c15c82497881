"""A cohort, its therapy profiles, and a roster, whose profiles may still be incomplete."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from cosim.arrays import Integers, PerPatient
from cosim.engines.protocol import Patients
from cosim.errors import InputError
from cosim.files.settings import clock_text
from cosim.models.model import Model

if TYPE_CHECKING:
    import pandas as pd

BASELINE_GMI = "baseline_gmi"
MAX_PATIENTS = 1_000_000
MEMBER_PREFIX = "fit#"

# A profile's field from a minute of the day on. NaN: the patient's earlier value still holds.
Schedule = Mapping[tuple[str, int], PerPatient]
Covariates = Mapping[str, Any]  # Arrays of numbers or of text, by their names in the outcomes.
_Key = TypeVar("_Key")


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What a clinic would enter into each patient's device. Controllers get this and no more.

    Each field is an array with one entry per patient. If the rate and the ratios are set by time
    of day, `is_scheduled` is true: a controller's `start` sees their daily means, and at each step
    the same arrays hold the values in force.

    Attributes:
        weight_kg: Body weight, in kg.
        basal_u_h: Basal rate, in U/h.
        carb_ratio_g_u: Carbohydrate that one unit covers, in g/U.
        correction_mg_dl_u: Fall of glucose for one unit, in mg/dL per U.
        daily_dose_u: Total daily insulin, in U.

    Examples:
        >>> def meal_bolus_u(profile: glucofmu.Profile, carbs_g):
        ...     return carbs_g / profile.carb_ratio_g_u
    """

    weight_kg: PerPatient
    basal_u_h: PerPatient
    carb_ratio_g_u: PerPatient
    correction_mg_dl_u: PerPatient
    daily_dose_u: PerPatient

    is_scheduled: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.weight_kg)

    def daily_means(self) -> AbstractContextManager[None]:
        """Within this block, settings by time of day show their means."""
        return nullcontext()

    def take(self, rows: Integers) -> "Profile":
        return Profile(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """Patients: their names, their model parameters and their therapy profiles."""

    names: tuple[str, ...]  # Unique. A name keys its patient's meals and sensor noise.
    parameters: Mapping[str, PerPatient]  # Those left out keep the model's default.
    profile: Profile
    traits: Mapping[str, PerPatient] = field(default_factory=dict)  # Habits and baseline GMI.
    schedule: Schedule = field(default_factory=dict)  # `profile` then has the daily means.
    covariates: Covariates = field(default_factory=dict)  # They go into the outcomes.
    family: str | None = None  # The built-in model whose patients these are.

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        names = ", ".join(self.names[:3]) + ", ..." * (len(self) > 3)
        return f"<Cohort of {len(self):,} patient{'s' * (len(self) != 1)}: {names}>"

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each patient, by name. Filtered or edited, it serves as a cohort."""
        import pandas as pd

        frame = pd.DataFrame(self.columns(), index=pd.Index(self.names, name="patient"))
        frame.attrs["model"] = self.family
        return frame

    def columns(self) -> dict[str, Any]:
        """Return all that is known of the patients, under the names of a cohort file."""
        therapy = dict(vars(self.profile))
        for (name, minute), values in sorted(self.schedule.items()):
            therapy[name] = np.where(np.isnan(values), therapy[name], np.nan)
            therapy[f"{name} {clock_text(minute)}"] = values
        known = {**therapy, **self.parameters, **self.traits}
        return known | {name: each for name, each in self.covariates.items() if name not in known}

    def check_model(self, model: Model) -> None:
        if self.family and model.family and self.family != model.family:
            raise InputError(
                f"The cohort holds patients of {self.family}, not of {model.name}. "
                "Choose that model, or load the cohort for this one."
            )

    def take(self, rows: Integers) -> "Cohort":
        """Return the patients at `rows`, which may repeat."""
        return replace(
            self,
            names=tuple(self.names[row] for row in np.asarray(rows).tolist()),
            parameters=_rows_of(self.parameters, rows),
            profile=self.profile.take(rows),
            traits=_rows_of(self.traits, rows),
            schedule=_rows_of(self.schedule, rows),
            covariates=_rows_of(self.covariates, rows),
        )

    def setting(self, parameters: Mapping[str, float]) -> "Cohort":
        """Return the same patients and profiles, with these values for them all."""
        return replace(self, parameters=with_shared(self.parameters, parameters, len(self)))

    def described_by(self, parameters: Mapping[str, float]) -> "Cohort":
        """Return the cohort with covariates that are still true once these values are set."""
        if not parameters:
            return self
        traits, kept = (
            {name: each for name, each in columns.items() if name != BASELINE_GMI}
            for columns in (self.traits, self.covariates)
        )
        for covariate, parameter in (("age", "age"), ("weight_kg", "weight")):
            if covariate in kept and parameter in parameters:
                kept[covariate] = np.full(len(self), parameters[parameter])
        return replace(self, traits=traits, covariates=kept)


@dataclass(frozen=True)
class CohortTable:
    """A DataFrame that stands for a cohort file, as that file's text."""

    names: tuple[str, ...]
    text: str = field(repr=False)

    @classmethod
    def of(cls, frame: "pd.DataFrame") -> "CohortTable":
        if "patient" not in frame:
            if frame.index.dtype.kind in "iu" and frame.index.name != "patient":
                raise InputError("The cohort's table needs names: add a column 'patient'.")
            frame = frame.rename_axis("patient").reset_index()
        if "model" not in frame:
            frame = frame.assign(model=frame.attrs.get("model"))
        return cls(tuple(map(str, frame["patient"])), frame.to_csv(index=False))


def _rows_of(columns: Mapping[_Key, Any], rows: Integers) -> dict[_Key, Any]:
    return {key: values[rows] for key, values in columns.items()}


def with_shared(
    columns: Mapping[str, PerPatient], shared: Mapping[str, float], n_patients: int
) -> dict[str, PerPatient]:
    return {**columns, **{name: np.full(n_patients, float(x)) for name, x in shared.items()}}


@dataclass(frozen=True)
class Roster:
    names: tuple[str, ...]
    parameters: Mapping[str, PerPatient] = field(default_factory=dict)
    therapy: Mapping[str, PerPatient] = field(default_factory=dict)  # Profile fields; NaN: unknown.
    traits: Mapping[str, PerPatient] = field(default_factory=dict)
    schedule: Schedule = field(default_factory=dict)
    covariates: Covariates = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Integers) -> "Roster":
        return Roster(
            tuple(self.names[row] for row in rows.tolist()),
            _rows_of(self.parameters, rows),
            _rows_of(self.therapy, rows),
            _rows_of(self.traits, rows),
            _rows_of(self.schedule, rows),
            _rows_of(self.covariates, rows),
        )

    def with_profile(self, profile: Profile, family: str | None = None) -> Cohort:
        of_people = {
            "age": self.parameters.get("age"),
            "weight_kg": profile.weight_kg,
            BASELINE_GMI: self.traits.get(BASELINE_GMI),
        }
        known = {name: each for name, each in of_people.items() if self.traits and each is not None}
        return Cohort(
            names=self.names,
            parameters=self.parameters,
            profile=profile,
            traits=self.traits,
            schedule=self.schedule,
            covariates=known | dict(self.covariates),
            family=family,
        )

    def on(self, model: Model) -> Patients:
        return Patients(model, self.names, self.parameters)

    def setting(self, parameters: Mapping[str, float]) -> "Roster":
        """Return the same patients with these values for them all."""
        return replace(self, parameters=with_shared(self.parameters, parameters, len(self)))


def join(model: Model, rosters: Sequence[Roster]) -> Roster:
    """Return the patients of all the rosters in order, each name once."""

    def column(tables: list[Mapping[str, PerPatient]], name: str, absent: float) -> PerPatient:
        pairs = zip(tables, rosters, strict=True)
        return np.concatenate([table.get(name, np.full(len(r), absent)) for table, r in pairs])

    parameters, therapy = [r.parameters for r in rosters], [r.therapy for r in rosters]
    whole = Roster(
        tuple(name for roster in rosters for name in roster.names),
        {p: column(parameters, p, model.parameters[p].default) for t in parameters for p in t},
        {name: column(therapy, name, np.nan) for table in therapy for name in table},
    )
    return whole.take(np.sort(np.unique(whole.names, return_index=True)[1]))


def are_one_person(names: Iterable[str]) -> bool:
    """Say whether these are members of a fit, who must not be counted as people."""
    return all(name.startswith(MEMBER_PREFIX) for name in names)


def member_names(count: int) -> tuple[str, ...]:
    return tuple(f"{MEMBER_PREFIX}{number:0{len(str(count))}}" for number in range(1, count + 1))
