"""Reads a recipe of the first format, whose keys and values had other names."""

from collections.abc import Mapping
from typing import Any

from cosim.errors import InputError

VERSION = 2
_KEYS = {
    "learning.slots": "learning.num_envs",
    "learning.horizon": "learning.n_steps",
    "learning.epochs": "learning.n_epochs",
    "learning.minibatches": "learning.num_minibatches",
    "learning.rate": "learning.learning_rate",
    "learning.spread": "learning.action_std",
    "learning.entropy": "learning.ent_coef",
    "learning.discount": "learning.gamma",
    "learning.clip": "learning.clip_range",
    "boluses": "actions.boluses",
    "patients": "num_envs",
    "batch": "batch_size",
    "replay": "buffer_size",
    "warm_up": "learning_starts",
    "target_smoothing": "tau",
    "gradient_clip": "max_grad_norm",
    "actor_every": "policy_delay",
    "first_temperature": "ent_coef_init",
}
_PAPERS = {  # What "paper" meant under each key.
    "observations.kind": "lopez-palau",
    "reward.kind": "lopez-palau",
    "view": "jaloli-cescon",
    "reward": "jaloli-cescon",
}


def migrated(recipe: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return a recipe, or a part of one, in today's format. Without a version, either name goes."""
    data = {key: dict(each) if isinstance(each, Mapping) else each for key, each in recipe.items()}
    if str(data.get("version", 1)).strip() != "1":
        return data

    def place(path: str, *, is_made: bool = False) -> tuple[dict[str, Any], str]:
        table, _, key = path.rpartition(".")
        found = (data.setdefault if is_made else data.get)(table, {}) if table else data
        return found if isinstance(found, dict) else {}, key

    for old, new in _KEYS.items():
        table, key = place(old)
        if key in table:
            target, new_key = place(new, is_made=True)
            if new_key in target:
                raise InputError(f"{source}: '{old}' is the old name of '{new}'. Remove it.")
            target[new_key] = table.pop(key)
    for path, name in _PAPERS.items():
        table, key = place(path)
        if table.get(key) == "paper":
            table[key] = name
    return data | {"version": VERSION}
