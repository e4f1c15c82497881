"""Writes a controller's runs as a Minari data set, for offline learning."""

import os
import shutil
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np

from cosim.errors import InputError
from cosim.files.paths import absolute
from cosim.files.settings import validate
from cosim.gym.averages import Rate
from cosim.gym.vector import GlucoseVectorEnv
from cosim.master.setup import Setup
from cosim.master.signals import DOSE_PORTS
from pycontrol.learning.environments import open_env
from pycontrol.plugins.arm import Arm, make_arm
from pycontrol.plugins.driver import Driver
from pycontrol.protocol import needs_of

MOST_VALUES = 200_000_000  # Observed in one episode of every patient, which is held in memory.
_CHANGE_DOSES = ("normalize", "guard", "safety", "headroom", "long_acting", "draw", "twins")


def write_dataset(
    dataset_id: str,
    controller: object,
    options: Mapping[str, Any],
    episodes: int,
    metadata: Mapping[str, Any],
    out: Path | str | None,
) -> Any:
    """Return the `minari.MinariDataset`. If a run is refused, nothing is left behind."""
    _import_minari()
    from minari.storage import get_dataset_path

    # Minari takes its folder from this variable alone, and fails on a relative one.
    with patch.dict(os.environ, MINARI_DATASETS_PATH=str(absolute(out or get_dataset_path()))):
        path = _new_path(dataset_id)
        try:
            return _write(dataset_id, controller, options, episodes, metadata)
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)
            raise


def _write(
    dataset_id: str,
    controller: object,
    options: Mapping[str, Any],
    episodes: int,
    metadata: Mapping[str, Any],
) -> Any:
    import minari

    if episodes < 1:
        raise InputError(f"'episodes' is {episodes}. Give 1 or more.")
    for key in (key for key in _CHANGE_DOSES if key in options):
        raise InputError(f"A data set holds a controller's runs as in a trial. Remove '{key}'.")
    in_world = {key: options[key] for key in options.keys() & Setup.model_fields.keys()}
    arm = make_arm(validate(Setup, in_world, "The data set").resolve(), controller)
    world = arm.world
    own = {"actions": _actions_of(arm)} | {key: options[key] for key in options.keys() - in_world}
    therapy = {"therapy": world.setup.therapy} if world.setup.therapy else {}
    kwargs = in_world | own | therapy | {"step_min": world.step_min}
    # Minari stores them as JSON.
    kwargs |= {key: str(absolute(each)) for key, each in kwargs.items() if isinstance(each, Path)}
    spec = replace(gymnasium.spec("Glucose-v0"), kwargs=kwargs)

    dataset = None
    with closing(open_env(world, len(world.cohort), **own)) as env:
        if isinstance(env.settings.actions, Rate) or env.settings.view:
            raise InputError("A data set's actions are the controller's doses. Give their names.")
        if np.prod(env.observation_space.shape or ()) * world.n_steps > MOST_VALUES:
            raise InputError(
                f"One episode of everyone would hold over {MOST_VALUES:,} values. Lower 'days' or "
                "the cohort's size, and raise 'episodes'."
            )
        for number in range(episodes):
            buffers = _run(arm, env, world.setup.seed + number, number * env.num_envs)
            if dataset is not None:
                dataset.update_dataset_from_buffer(buffers)
                continue
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"`\w+` is set to None")
                about = {"algorithm_name": arm.name, **metadata}
                dataset = minari.create_dataset_from_buffers(dataset_id, buffers, spec, **about)
    return dataset


def _import_minari() -> None:
    try:
        import h5py  # noqa: F401
        import minari  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"A data set needs {error.name}. Install it with: pip install 'glucofmu[offline]'"
        ) from None


def _new_path(dataset_id: str) -> Path:
    from minari.dataset.minari_dataset import DATASET_ID_RE
    from minari.storage import get_dataset_path

    if not (match := DATASET_ID_RE.fullmatch(dataset_id)) or not match["version"]:
        raise InputError(f"'{dataset_id}' is no Minari ID. Write it like 'glucose/hybrid-v0'.")
    if (path := get_dataset_path(dataset_id)).exists():
        raise InputError(f"The data set '{dataset_id}' exists, in {path}. Choose another version.")
    return path


def _actions_of(arm: Arm) -> list[str]:
    has_pump, fields = arm.world.setup.therapy != "pens", {p: f for f, p in DOSE_PORTS.items()}
    needed = [fields.get(port, port) for port in needs_of(arm.controller).ports]
    return list(dict.fromkeys([*["basal_u_h"] * has_pump, "bolus_u", *needed]))


def _run(arm: Arm, env: GlucoseVectorEnv, seed: int, first_id: int) -> list[Any]:
    """Return one episode of each patient."""
    from minari.data_collector import EpisodeBuffer

    observation, info = env.reset(seed=seed)
    master, names, space = env.master, env.settings.action_names, env.single_action_space
    assert isinstance(space, gymnasium.spaces.Box)
    kept = [name for name in info if not name.startswith("_") and name != "units"]
    states, steps = [[observation, *(info[name] for name in kept)]], []
    with Driver(arm.controller, arm.name, master.names, env.profile, arm.world.step_min) as driver:
        while master.active.any():
            dose = driver.dose(master.observe(), master.failed)
            asked = {**dose._asdict(), **dose.inputs}
            for name in (name for name in asked.keys() - names if np.any(asked[name])):
                raise InputError(f"Controller '{arm.name}' gives {name}. Add it to 'actions'.")
            columns = np.broadcast_arrays(*(asked.get(name, 0.0) for name in names), master.minute)
            actions = np.column_stack(columns[:-1]).clip(space.low, space.high)
            observation, *outcome, info = env.step(actions)
            states.append([observation, *(info[name] for name in kept)])
            steps.append([actions.astype(np.float32), *outcome])

    observations, *infos = (np.stack(part, axis=1) for part in zip(*states, strict=True))
    actions, rewards, failed, is_over = (np.stack(p, axis=1) for p in zip(*steps, strict=True))
    return [
        EpisodeBuffer(
            id=first_id + slot,
            seed=seed,
            options={"patient": master.names[slot]},
            observations=observations[slot, : length + 1],
            actions=actions[slot, :length],
            rewards=rewards[slot, :length],
            terminations=failed[slot, :length],
            truncations=is_over[slot, :length],
            infos={name: each[slot, : length + 1] for name, each in zip(kept, infos, strict=True)},
        )
        for slot, length in enumerate((failed | is_over).argmax(axis=1) + 1)
    ]
