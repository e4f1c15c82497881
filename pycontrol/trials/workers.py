"""Runs tasks in processes or on a Dask cluster, and outlives the death of a worker."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

from cosim.errors import InputError, SimulationError
from pycontrol.trials.shipping import pack, unpack

Task = TypeVar("Task")
Result = TypeVar("Result")

DEATHS_IN_A_ROW = 5
CONNECT_TIMEOUT_S = 10
_DIED = (
    "Workers keep dying on the same patients. A controller or model crashes its process, or memory "
    "is short. Run with --workers 1 to see which."
)

_shared: Any = None  # Set once in each worker process.


def can_fork() -> bool:
    """Forked workers start at once with every kernel loaded, but are safe only without threads."""
    return sys.platform == "linux" and threading.active_count() == 1 and "torch" not in sys.modules


def in_processes(
    work: Callable[[Any, Task], Result], shared: object, tasks: Iterable[Task], workers: int
) -> Generator[Result, None, None]:
    """Yield `work(shared, task)` for each task, as each is finished."""
    from loky import ProcessPoolExecutor

    queue = _Queue(tasks)
    deaths = 0
    while True:
        forking = can_fork()
        # Unlike the standard library's, loky's fresh processes do not run the user's script again.
        pool = ProcessPoolExecutor(
            workers,
            context=multiprocessing.get_context("fork") if forking else None,
            initializer=_start_worker,
            initargs=(shared if forking else pack(shared, with_files=False), os.getpid()),
            env=None if forking else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        try:
            for result in queue.results(partial(pool.submit, _work_here, work), lambda: workers):
                deaths = 0
                yield result
            return
        except BrokenExecutor as error:
            if (deaths := deaths + 1) == DEATHS_IN_A_ROW:
                raise SimulationError(_DIED) from error
        finally:
            pool.shutdown(kill_workers=True)


def on_cluster(
    work: Callable[[Any, Task], Result], shared: object, tasks: Iterable[Task], address: str
) -> Generator[Result, None, None]:
    """The same on a Dask cluster, whose workers may come and go."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'glucofmu[cluster]'.") from None

    packed = pack(shared, with_files=True)
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at '{address}': {error}. Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    with client:
        with warnings.catch_warnings(action="ignore"):  # Dask would rather have it scattered.
            # As a task's result it can be made again when the workers that hold it die.
            everywhere = client.submit(bytes, packed, pure=False)
        submit = partial(client.get_executor(pure=False).submit, _work_there, work, everywhere)
        try:
            yield from _Queue(tasks).results(submit, _thread_counter(client))
        except KilledWorker as error:
            raise SimulationError(_DIED) from error
        except CancelledError as error:
            raise SimulationError(
                f"Lost the scheduler at '{address}'. Run the same command again to carry on."
            ) from error


class _Queue:
    """Keeps two tasks in flight for each worker, and takes back those that were lost."""

    def __init__(self, tasks: Iterable[Any]) -> None:
        self._fresh = iter(tasks)
        self._lost: deque[Any] = deque()

    def results(
        self, submit: Callable[[Any], Future[Result]], workers: Callable[[], int]
    ) -> Iterator[Result]:
        flying: dict[Future[Result], Any] = {}
        try:
            while True:
                for _ in range(2 * workers() - len(flying)):
                    if not self._lost:
                        self._lost.extend(islice(self._fresh, 1))
                    if self._lost:
                        future = submit(self._lost[0])
                        flying[future] = self._lost.popleft()
                if not flying:
                    return
                for future in wait(flying, timeout=1, return_when=FIRST_COMPLETED).done:
                    result = future.result()
                    del flying[future]
                    yield result
        finally:
            self._lost.extend(flying.values())


def _thread_counter(client: Any) -> Callable[[], int]:
    @lru_cache(maxsize=1)
    def count(_second: int) -> int:
        if client.status != "running":
            raise CancelledError
        return max(1, sum(client.nthreads().values()))

    return lambda: count(int(time.monotonic()))


def _start_worker(shared: object, parent: int) -> None:
    global _shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    _shared = unpack(shared) if isinstance(shared, bytes) else shared


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _work_here(work: Callable[[Any, Task], Result], task: Task) -> Result:
    return work(_shared, task)


def _work_there(work: Callable[[Any, Task], Result], packed: bytes, task: Task) -> Result:
    return work(unpack(packed), task)
