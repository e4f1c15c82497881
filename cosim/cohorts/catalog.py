"""Turns a cohort's name or file into patients, and shows a cohort at a glance."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cosim.cohorts.cohort import Cohort, CohortTable, Roster, join
from cosim.cohorts.named_rows import row_named
from cosim.cohorts.populations import NOMINAL, origins_of, population_of, roster_of, whole_tables
from cosim.cohorts.titration import with_profiles
from cosim.cohorts.type_2 import TYPE_2, draw_type_2
from cosim.engines.protocol import Patients
from cosim.errors import InputError, suggest
from cosim.files import paths
from cosim.models.catalog import TYPE_1
from cosim.models.model import Model, parameter_fault

if TYPE_CHECKING:
    import pandas as pd


Spec: TypeAlias = "str | Path | Sequence[str | Path] | CohortTable | pd.DataFrame | None"
_SAMPLE = re.compile(
    r"(?:sample|people)\s*:\s*(\d[\d_,]{0,99})\s*(?::(.+))?", re.IGNORECASE | re.ASCII
)


_PROFILE_UNITS = {
    "weight_kg": "kg",
    "basal_u_h": "U/h",
    "carb_ratio_g_u": "g/U",
    "correction_mg_dl_u": "mg/dL/U",
    "daily_dose_u": "U",
}


def cohort_names(model: Model) -> dict[str, str]:
    """Return the cohorts that the model has, each with a line that describes it."""
    named = {name: about.description for name, about in population_of(model).sets.items()}
    named["sample:N"] = "N plausible patients, drawn with the seed and titrated"
    if model.family in TYPE_1:
        named["people:N"] = "N adults with everyday habits and imperfect pump settings"
    if model.family == TYPE_2:
        named["sample:N"] = "N patients of 70 kg who fast at 168 to 192 mg/dL, as in López-Palau"
        named["people:N"] = "N adults who differ in weight, resistance and beta-cell function"
    if model.family == "uva-padova":
        named["people:N:adolescents"] = "The same, aged 13 to 19"
        named["people:N:children"] = "The same, aged 6 to 12"
    return named


def default_cohort(model: Model) -> str:
    """A user's own model runs as it is written, even if it extends one that has patients."""
    return "all" if model.name == model.family else NOMINAL


def cohort_text(spec: str | Path | Sequence[str | Path]) -> str:
    """Return one or more cohorts as one text, with commas between."""
    parts = [str(part).strip() for part in ([spec] if isinstance(spec, str | Path) else spec)]
    if not parts:
        raise InputError("The list of cohorts is empty. Name at least one.")
    for part in parts if len(parts) > 1 else ():
        if ":" in part or part.lower().endswith(paths.TABLES):
            raise InputError(
                f"The cohort '{part}' cannot be combined with others, as only built-in names can. "
                "Give it alone, or put all the patients in one cohort file."
            )
    return ",".join(parts)


def cohort_spec(given: Any) -> Any:
    """Return a DataFrame as a `CohortTable`, several names as one text, and all else as it is."""
    if hasattr(given, "columns") and hasattr(given, "to_csv"):
        return CohortTable.of(given)
    names = given.tolist() if hasattr(given, "tolist") else given
    return cohort_text(names) if isinstance(names, list | tuple) else names


def sample_size(spec: object) -> int:
    """Return N for `sample:N` or `people:N`, and 0 for any other cohort."""
    sample = _SAMPLE.fullmatch(spec.strip()) if isinstance(spec, str) else None
    return int(re.sub("[_,]", "", sample[1])) if sample else 0


def load_cohort(
    model: Model,
    spec: Spec = None,
    seed: int = 0,
    parameters: Mapping[str, float] = {},
) -> Cohort:
    """Return patients with their therapy profiles.

    `spec` is one of `cohort_names(model)`, a patient's name, several of these in a list or with
    commas between, a CSV file, `sample:N`, or `sample:N:OTHER` for a draw around another cohort.
    `seed` matters only to a sample. `parameters` are set for every patient before titration.
    """
    return with_profiles(model, load_roster(model, spec, seed, parameters)).described_by(parameters)


def load_patients(
    model: Model,
    spec: Spec = None,
    seed: int = 0,
    parameters: Mapping[str, float] = {},
) -> Patients:
    """Return the patients of `load_cohort` without profiles, so that no dose is ever tried."""
    return load_roster(model, spec, seed, parameters).on(model)


def load_patient(model: Model, name: str, spec: str | Path | None = None, seed: int = 0) -> Cohort:
    """Return one patient: a built-in one, or the one of that name in the cohort `spec`."""
    roster = load_roster(model, name if spec is None else spec, seed, {})
    row = 0 if spec is None and len(roster) == 1 else row_named(name, roster.names)
    return with_profiles(model, roster.take(np.array([row])))


def load_roster(model: Model, spec: Spec, seed: int, parameters: Mapping[str, float]) -> Roster:
    """Return the patients of `load_cohort` with only those profile values that are given."""
    for name, value in parameters.items():
        if fault := parameter_fault(model, name, np.array([value], dtype=float)):
            raise InputError(f"The parameter {fault[1]}")
    if isinstance(given := cohort_spec(spec), CohortTable):
        from cosim.cohorts.csv_format import roster_from_text

        return roster_from_text(model, given.text).setting(parameters)
    text = default_cohort(model) if given is None else cohort_text(given)
    if (sample := _SAMPLE.fullmatch(text)) and text.lower().startswith("people"):
        from cosim.cohorts.people import draw_people

        group = (sample[2] or "adults").strip().lower()
        if model.family == TYPE_2:
            return draw_type_2(model, sample_size(text), group, seed).setting(parameters)
        return draw_people(model, sample_size(text), group, seed, parameters)
    if sample:
        from cosim.cohorts.sampling import sample_roster

        around = _listed(model, sample[2].strip()) if sample[2] else None
        return sample_roster(model, sample_size(text), seed, around).setting(parameters)
    return _listed(model, text).setting(parameters)


def _listed(model: Model, text: str) -> Roster:
    sets = population_of(model).sets
    if text.lower() not in sets and text.lower().endswith(paths.TABLES):
        from cosim.cohorts.csv_format import read_roster

        return read_roster(model, Path(text).expanduser())
    names = [name.strip().lower() for name in text.split(",") if name.strip()] or [text]
    rosters = {name: roster_of(model, sets[name]) for name in names if name in sets}
    if len(rosters) < len(set(names)):
        everyone = [roster_of(model, about) for about in whole_tables(model)]
        rosters |= {n: r.take(np.array([i])) for r in everyone for i, n in enumerate(r.names)}
    for name in names:
        if re.fullmatch(r"(sample|person|teen|kid|fit)#\d+", name):
            raise InputError(
                f"'{name}' is no built-in patient, so the name alone does not say who it is. Give "
                "that row of its cohort's file, or of its to_frame()."
            )
        if name.startswith("sample") and name not in rosters:
            raise InputError(
                f"Cannot read the cohort '{text}'. Write sample:N with a whole number, as in "
                "sample:200, or sample:200:adults to draw around another cohort."
            )
        if name.startswith("people") and name not in rosters:
            raise InputError(
                f"Cannot read the cohort '{text}'. Write people:N with a whole number, as in "
                "people:200, people:200:adolescents or people:200:children, and nothing else. To "
                "mix groups, save each with `glucofmu cohort` and join the files' rows."
            )
        if name not in rosters:
            raise InputError(
                f"{model.name} has no cohort or patient '{name}'. "
                f"{suggest(name, [*sets, *rosters])} sample:N or a .csv file works too."
            )
    return join(model, [rosters[name] for name in names])


def summarise_cohort(model: Model, cohort: Cohort) -> "pd.DataFrame":
    """Return a row for each profile field and model parameter, defaults included."""
    import pandas as pd  # Loading a cohort does not need it.

    columns = {name: (_PROFILE_UNITS[name], v, "") for name, v in asdict(cohort.profile).items()}
    for name, about in model.parameters.items():
        if about.is_listed or name in cohort.parameters:
            values = cohort.parameters.get(name, about.default)
            columns[name] = (about.unit, values, about.description)
    columns |= {name: ("", values, "") for name, values in cohort.traits.items()}
    return pd.DataFrame(
        [
            (unit, *np.percentile(values, [0, 50, 100]), text)
            for unit, values, text in columns.values()
        ],
        index=list(columns),
        columns=["unit", "least", "median", "most", "description"],
    )


def describe_cohort(model: Model, cohort: Cohort) -> str:
    names = ", ".join(cohort.names[:3]) + (", ..." if len(cohort) > 3 else "")
    lines = [f"{len(cohort):,} patient{'s' * (len(cohort) > 1)} of {model.name}: {names}"]
    for origin in origins_of(model, cohort):
        lines += [f"Source: {origin.source}", f"Licence: {origin.licence}"]
    table = summarise_cohort(model, cohort)
    numbers = table.drop(columns="description").to_string(float_format="{:.4g}".format)
    rows = zip(numbers.splitlines(), ["", *table["description"]], strict=True)
    return "\n".join([*lines, "", *(f"{row}  {text}".rstrip() for row, text in rows)])
