"""Gets the chunks of a study done: here, in worker processes or on a cluster."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cosim.master.master import Master
from pycontrol.protocol import Dose
from pycontrol.trials.arm import Arm
from pycontrol.trials.chunks import Chunk, Done, order_for, run_order
from pycontrol.trials.plan import chunk_cost_s
from pycontrol.trials.study import Study
from pycontrol.trials.workers import can_fork, in_processes, on_cluster

# Below these estimated seconds of work, starting workers takes longer than they save.
_WORTH_FORKING_S, _WORTH_SPAWNING_S = 0.5, 5.0


@dataclass(frozen=True)
class BuiltFmu:
    """Stands for a model's binary on a worker, which has no compiler."""

    path: Path | None

    def existing(self) -> Path | None:
        return self.path

    def ensure(self) -> Path:
        assert self.path, "Only the lockstep engine is sent without an FMU."
        return self.path


def run_chunks(
    study: Study,
    arms: Sequence[Arm],
    chunks: Sequence[Chunk],
    workers: int | None,
    scheduler: str | None,
    tick: Callable[[Chunk, float], None],
) -> Generator[Chunk, None, None]:
    """Run and save the chunks, and yield each when it is safe on disk."""
    orders = (
        order_for(
            number,
            chunk,
            arms[chunk.arm],
            study.repeats,
            traces=study.traces and (True if scheduler else chunk.traces_path),
        )
        for number, chunk in enumerate(chunks)
    )
    results: Generator[Done, None, None]
    if chunks and scheduler:
        results = on_cluster(run_order, [_for_workers(arm) for arm in arms], orders, scheduler)
    elif (workers := _worker_count(arms, chunks, workers)) > 1:
        for arm in {arm.world.model.name: arm for arm in arms}.values():
            _warm_up(arm)
        results = in_processes(run_order, [_for_workers(arm) for arm in arms], orders, workers)
    else:
        results = (run_order(arms, order, partial(tick, chunks[order.number])) for order in orders)
    with closing(results):
        for done in results:
            chunks[done.number].save(done)
            yield chunks[done.number]


def _worker_count(arms: Sequence[Arm], chunks: Sequence[Chunk], wanted: int | None) -> int:
    if wanted is None:
        cost_s = sum(chunk_cost_s(arms[chunk.arm], len(chunk.runs)) for chunk in chunks)
        if cost_s < (_WORTH_FORKING_S if can_fork() else _WORTH_SPAWNING_S):
            return 1
        from loky import cpu_count  # It heeds affinity and a container's quota.

        wanted = cpu_count()
    return min(wanted, len(chunks))


def _warm_up(arm: Arm) -> None:
    """Compile or load the kernels once, rather than in every worker."""
    if arm.world.engine == "lockstep":
        first = np.zeros(1, dtype=np.int64)
        with Master(arm.world, first, first) as master:
            master.reset(0)
            master.step(Dose())


def _for_workers(arm: Arm) -> Arm:
    world, model = arm.world, arm.world.model
    if model.equations_file:  # It comes from Modelica.
        built = None if world.engine == "lockstep" else model.binary.ensure()
        model = replace(model, binary=BuiltFmu(built))
    world = replace(
        world,
        setup=world.setup.model_copy(update={"cohort": None}),
        model=model,
        cohort=world.cohort.take(np.zeros(0, dtype=np.int64)),
    )
    return replace(arm, world=world)
