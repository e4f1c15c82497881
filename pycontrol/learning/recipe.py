"""Recipes: what to train, on which worlds and for how long."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from cosim.errors import InputError, suggest
from cosim.files.keys import is_unset
from cosim.files.paths import from_folder
from cosim.files.settings import Settings, Versioned, read_keys, refuse_newer, validate
from cosim.gym.rewards import Weight
from cosim.master.setup import DEFAULT_MODEL, Seed, Setup
from cosim.outcomes.scoring import Scoring
from pycontrol.learning.migration import VERSION, migrated

BUILT_IN_FOLDER = Path(__file__).with_name("recipes")

Worlds = Annotated[tuple[Setup, ...], Field(min_length=1, max_length=32)]


class Algorithm(NamedTuple):
    """Three names of the form "module:attribute". Only the learner's module may import torch."""

    recipe: str  # A subclass of `Recipe`.
    learner: str  # A `Learner`, called with the recipe and its resolved worlds.
    controller: str  # Called with a `Policy`, it returns a controller.


ALGORITHMS = {
    "ppo": Algorithm(
        "pycontrol.learning.ppo.recipe:PpoRecipe",
        "pycontrol.learning.ppo.learner:PpoLearner",
        "pycontrol.learning.ppo.controller:PpoController",
    ),
    "sac": Algorithm(
        "pycontrol.learning.sac.recipe:SacRecipe",
        "pycontrol.learning.sac.learner:SacLearner",
        "pycontrol.learning.sac.controller:SacController",
    ),
}


class Evaluation(Settings):
    """Runs of the policy so far, on a seed that training never uses."""

    times: int = Field(default=5, ge=1, le=10_000)  # The last is of the finished policy.
    runs: int = Field(default=200, ge=1, le=100_000)  # In each world.
    days: float | None = Field(default=None, gt=0, le=365)  # By default each world's own.
    scoring: Scoring = Scoring()
    worlds: Worlds | None = None  # By default those of training.


class Recipe(Versioned):
    """The keys that every algorithm shares. Each adds its own in a subclass."""

    NEWEST = VERSION

    algorithm: str
    description: str = ""
    seed: Seed = 0
    steps: int = Field(ge=1, le=10**12)  # Decisions to learn from, over all patients.
    start_from: str | None = None  # A policy file, or the name of a shipped policy.
    worlds: Worlds
    # A factor on the cost of lows, world by world.
    caution: tuple[Weight, ...] = Field(default=(), exclude_if=is_unset)
    evaluation: Evaluation = Evaluation()

    def by_world(self, key: str) -> tuple[float, ...]:
        """Return the key's number for each world."""
        numbers = getattr(self, key) or (1.0,) * len(self.worlds)
        if len(numbers) != len(self.worlds):
            raise InputError(
                f"'{key}' has {len(numbers)} numbers, but needs one for each of the recipe's "
                f"worlds: {len(self.worlds)}."
            )
        return numbers

    def as_data(self) -> dict[str, Any]:
        """Return every setting, but of each world only what was chosen."""
        chosen = self.model_dump(mode="json", exclude_unset=True)
        data = self.model_dump(mode="json") | {"worlds": chosen["worlds"]}
        data["evaluation"]["worlds"] = chosen.get("evaluation", {}).get("worlds")
        return data


def built_in_recipes() -> dict[str, str]:
    """Return each built-in recipe's name and description."""
    paths = sorted(BUILT_IN_FOLDER.glob("*.toml"))
    return {path.stem: read_keys(path).get("description", "") for path in paths}


def load_recipe(
    spec: str | Path | Mapping[str, Any],
    changes: Mapping[str, Any] = {},
    world_changes: Mapping[str, Any] = {},
) -> Recipe:
    """Return a built-in recipe, or that of a TOML file or a mapping.

    `changes` replace its keys. `world_changes`, such as a cohort, leave only its first world, with
    those keys replaced.
    """
    source = "the recipe" if isinstance(spec, Mapping) else spec
    data = _on_base(dict(spec), source) if isinstance(spec, Mapping) else _read(spec)
    data = _merged(data, migrated(changes, source) | {"version": data["version"]})
    if world_changes and isinstance(worlds := data.get("worlds"), list):
        first = next((world for world in worlds if isinstance(world, dict)), {})
        if world_changes.get("model", model := first.get("model", DEFAULT_MODEL)) != model:
            first = {key: first[key] for key in first.keys() - {"ports", "cohort", "parameters"}}
        data["worlds"] = [first | dict(world_changes)]
        data = _merged(data, {"evaluation": {"worlds": None}})
        if isinstance(caution := data.get("caution"), list | tuple):
            data["caution"] = caution[:1]
    return parse_recipe(data, source)


def parse_recipe(data: Mapping[str, Any], source: object) -> Recipe:
    refuse_newer(data.get("version"), Recipe.NEWEST, source)
    data = migrated(data, source)
    name = str(data.get("algorithm", "")).strip().lower()
    if name not in ALGORITHMS:
        fault = f"the algorithm '{name}' is unknown" if name else "'algorithm' is missing"
        raise InputError(f"{source}: {fault}. {suggest(name, ALGORITHMS)}")
    return validate(resolve_name(ALGORITHMS[name].recipe), {**data, "algorithm": name}, source)


def _read(spec: str | Path) -> dict[str, Any]:
    name, path = str(spec).strip().lower(), Path(spec).expanduser()
    if name in built_in_recipes():
        path = BUILT_IN_FOLDER / f"{name}.toml"
    elif not path.suffix and not path.is_file():
        raise InputError(
            f"Unknown recipe '{spec}'. {suggest(name, built_in_recipes())} A .toml file works too."
        )
    data = from_folder(path.parent, read_keys(path))
    file, _, function = str(data.get("observe", "")).rpartition(":")
    if file.lower().endswith(".py"):
        data["observe"] = f"{path.parent / Path(file).expanduser()}:{function}"
    return _on_base(data, path)


def _on_base(data: dict[str, Any], source: object) -> dict[str, Any]:
    """Fill in what the recipe leaves out from the built-in one that `base` names."""
    data = migrated(data, source)
    if (base := data.pop("base", None)) is None:
        return data
    if (name := str(base).strip().lower()) not in built_in_recipes():
        raise InputError(
            f"{source}: 'base' must name a built-in recipe. {suggest(name, built_in_recipes())}"
        )
    inherited = _read(name)
    if "worlds" in data:  # What went with the base's own worlds goes too.
        inherited = {k: v for k, v in inherited.items() if k not in ("shares", "caution")}
        inherited = _merged(inherited, {"evaluation": {"worlds": None}})
    return _merged(inherited, data)


def _merged(data: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(data)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(data.get(key), Mapping)
        merged[key] = _merged(data[key], value) if both_tables else value
    return merged
