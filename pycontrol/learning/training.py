"""The outside of the training loop: evaluation, logs, checkpoints and resuming."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol, Self

import numpy as np

from cosim.errors import InputError, SimulationError
from cosim.files import paths
from cosim.files.output import locked, refuse_existing
from cosim.files.paths import absolute
from cosim.master.setup import World
from pycontrol.learning.evaluation import BENCHMARK_SEEDS, held_out_outcomes
from pycontrol.learning.policy import Arrays, Policy, load_policy, read_archive, write_archive
from pycontrol.learning.recipe import ALGORITHMS, Recipe, load_recipe, parse_recipe
from pycontrol.plugins.observing import answer_alike

VERSION = 1  # Of a checkpoint.
CHECKPOINT_EVERY_S = 10.0
LOG_EVERY_S = 1.0

# Called with the steps so far, the steps in all, and the latest evaluation.
Progress = Callable[[int, int, Mapping[str, float]], None]


class Learner(Protocol):
    """The inside of the training loop. Torch is seeded before one is built."""

    steps: int  # Decisions learnt from so far. Training sets it when it resumes.

    def advance(self) -> Mapping[str, float]:
        """Learn for a moment, add to `steps`, and return figures for TensorBoard."""

    def policy(self) -> Policy:
        """Return the present policy, from `Policy.trained`."""

    def start_from(self, policy: Policy) -> None:
        """Take the weights of a finished policy that has this learner's layout."""

    def state(self) -> Arrays:
        """Return what a checkpoint must hold. `torch_state` flattens networks and optimisers."""

    def restore(self, state: Arrays) -> None:
        """Go on from `state`, in fresh episodes. `steps` is already set."""

    def close(self) -> None: ...


class Workspace:
    """The folder of a policy's checkpoint and logs. One process at a time can hold it."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self._folder, self._checkpoint = folder, folder / "checkpoint.safetensors"
        self._recipe, self._held = recipe.as_data(), ExitStack()
        self.evaluations: list[dict[str, float]] = []
        self.cpu_s = 0.0
        self._function: dict[str, Any] | None = None  # The user's observations, as described.

    def __enter__(self) -> Self:
        self._held.enter_context(locked(self._folder, self._folder))
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def resume(self, learner: Learner) -> None:
        """Restore the learner if there is a checkpoint, and open the log."""
        import torch
        from torch.utils.tensorboard import SummaryWriter

        self._function = learner.policy().description.function
        if self._checkpoint.exists():
            remedy = f"Delete {self._folder} to start again, or choose another output."
            about, arrays = read_archive(self._checkpoint, "checkpoint", VERSION, remedy)
            begun = parse_recipe(about["recipe"], self._checkpoint).as_data()
            if changed := [k for k in self._recipe | begun if begun.get(k) != self._recipe.get(k)]:
                raise InputError(
                    f"{self._folder} holds unfinished training of a recipe that differs in "
                    f"'{changed[0]}'. To resume it, give that recipe. {remedy}"
                )
            if not answer_alike(about.get("function"), self._function):
                raise InputError(
                    f"{self._folder} holds unfinished training on an observation function that "
                    f"gave other values. To resume it, undo the change. {remedy}"
                )
            torch.set_rng_state(torch.tensor(arrays.pop("torch_generator")))
            learner.steps = about["steps"]
            self.cpu_s, self.evaluations = about["cpu_s"], about["evaluations"]
            learner.restore(arrays)
        # What was logged after the checkpoint is about to be logged again.
        writer = SummaryWriter(self._folder, purge_step=learner.steps + 1, flush_secs=5)
        self._writer = self._held.enter_context(writer)

    def save(self, learner: Learner) -> None:
        import torch

        about = {
            "version": VERSION,
            "recipe": self._recipe,
            "function": self._function,
            "steps": learner.steps,
            "cpu_s": self.cpu_s,
            "evaluations": self.evaluations,
        }
        arrays = learner.state() | {"torch_generator": torch.get_rng_state().numpy()}
        write_archive(self._checkpoint, "checkpoint", about, arrays)

    def log(self, group: str, figures: Mapping[str, float], steps: int) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(f"{group}/{name}", value, steps)

    def finish(self) -> None:
        self._checkpoint.unlink(missing_ok=True)


@dataclass(frozen=True)
class Training:
    path: Path
    policy: Policy
    evaluations: list[dict[str, float]]  # Each has `steps` and `cpu_s`, beside its outcomes.
    resumed_at: int  # Steps; 0 for a fresh start.


def train(
    recipe: Recipe | str | Path | Mapping[str, Any],
    out: Path | str,
    *,
    threads: int = 1,
    progress: Progress | None = None,
) -> Training:
    """Train a recipe, write the policy to `out`, and return it with its learning curve.

    Checkpoints and TensorBoard logs go to the folder `<out's stem>.training`. After Ctrl-C or a
    kill, the same call resumes. An existing `out` is refused.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    out = absolute(out)
    refuse_existing(out)
    _prepare_torch(recipe.seed, threads)
    start = load_policy(recipe.start_from) if recipe.start_from else None
    worlds, trial_worlds = resolve_worlds(recipe)
    learner: Learner = resolve_name(ALGORITHMS[recipe.algorithm].learner)(recipe, worlds)
    with closing(learner):
        if start:
            _check_start(start, learner.policy())
            learner.start_from(start)
        folder = out.with_name(f"{out.name.removesuffix(paths.POLICY)}.training")
        with Workspace(folder, recipe) as place:
            place.resume(learner)
            resumed_at = learner.steps
            with _deferred_interrupt() as interrupted:
                _learn(recipe, learner, trial_worlds, place, progress, interrupted)
            policy = learner.policy().noting(place.evaluations[-1])
            refuse_existing(out)
            policy.write(out)
            place.finish()
    return Training(out, Policy.read(out), place.evaluations, resumed_at)


def resolve_worlds(recipe: Recipe) -> tuple[list[World], list[World]]:
    """Return the worlds of training, and those of evaluation."""
    settings = recipe.evaluation
    if any(w.seed == BENCHMARK_SEEDS["test"] for w in (*recipe.worlds, *(settings.worlds or ()))):
        raise InputError(
            "A world of the recipe has the seed of the benchmark's test people, who are only for "
            f"scoring. Train with seed = {BENCHMARK_SEEDS['training']:_}."
        )
    worlds = [setup.resolve() for setup in recipe.worlds]
    trials = [setup.resolve() for setup in settings.worlds] if settings.worlds else worlds
    if settings.days:
        trials = [world.using(days=settings.days) for world in trials]
    if len({(world.step_min, world.setup.therapy or "pump") for world in worlds + trials}) > 1:
        raise InputError(
            "The recipe's worlds differ in their step or therapy, but a policy has one of each. "
            "Give them all the same 'step_min' and 'therapy'."
        )
    for world in trials:  # Refuse an empty window now, and not at the first evaluation.
        try:
            settings.scoring.window(world.n_steps, world.step_min)
        except InputError as error:
            raise InputError(
                f"In 'evaluation.scoring' of the recipe or its base: {error}"
            ) from None
    return worlds, trials


def _prepare_torch(seed: int, threads: int) -> None:
    try:
        import torch

        import_module("tensorboard")
    except ImportError as error:
        raise InputError(
            f"Training needs {error.name or 'torch'}, which is part of the [rl] extra. "
            "Install it with: pip install 'glucofmu[rl]'"
        ) from None
    torch.set_num_threads(threads)
    torch.manual_seed(seed)


def _check_start(start: Policy, fresh: Policy) -> None:
    has, wants = start.description, fresh.description
    for key, own, wanted in (
        ("algorithm", has.recipe["algorithm"], wants.recipe["algorithm"]),
        ("therapy", has.therapy, wants.therapy),
        ("actions", has.actions, wants.actions),
    ):
        if own != wanted:
            raise InputError(
                f"{start.source} has the {key} {own}, but the recipe has {wanted}. "
                "Start from it with the recipe that made it."
            )
    if not answer_alike(has.function, wants.function):
        raise InputError(
            f"{start.source} and the recipe differ in their observation function. Give 'observe' "
            "as it was when that policy was trained."
        )
    start.check_step(wants.step_min)
    start.check_layout(wants.observations, {name: w.shape for name, w in fresh.weights.items()})


def _learn(
    recipe: Recipe,
    learner: Learner,
    trial_worlds: Sequence[World],
    place: Workspace,
    progress: Progress | None,
    interrupted: threading.Event,
) -> None:
    def parts_done(steps: float) -> int:
        return int(min(steps, recipe.steps) * recipe.evaluation.times // recipe.steps)

    saved_at = logged_at = -np.inf
    while learner.steps < recipe.steps:
        before, began = learner.steps, time.process_time()
        figures = learner.advance()
        place.cpu_s += time.process_time() - began
        if time.monotonic() - logged_at >= LOG_EVERY_S:
            place.log("training", figures, learner.steps)
            logged_at = time.monotonic()
        if parts_done(learner.steps) > parts_done(before):
            policy = _finite(learner.policy())
            outcomes = held_out_outcomes(
                policy.controller(), trial_worlds, recipe.evaluation, recipe.seed
            )
            place.log("evaluation", outcomes, learner.steps)
            place.evaluations.append({"steps": learner.steps, "cpu_s": place.cpu_s, **outcomes})
        if time.monotonic() - saved_at >= CHECKPOINT_EVERY_S:
            _finite(learner.policy())
            place.save(learner)
            saved_at = time.monotonic()
        if progress:
            progress(
                learner.steps, recipe.steps, place.evaluations[-1] if place.evaluations else {}
            )
        if interrupted.is_set():
            place.save(learner)
            raise KeyboardInterrupt


def _finite(policy: Policy) -> Policy:
    if not all(np.isfinite(array).all() for array in policy.weights.values()):
        raise SimulationError(
            "Training diverged: some weights are no longer finite. Lower the learning rate."
        )
    return policy


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Let a first Ctrl-C wait until the weights are whole. A second one stops at once."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
