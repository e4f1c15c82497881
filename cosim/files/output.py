"""Writing results: a file, or all the files of a command, appear whole or not at all.

A command writes into a staging folder, under a lock, and the files are moved into place at the end.
"""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cosim.errors import InputError
from cosim.files.paths import absolute

REPORT, OUTCOMES, TRACES, RECORD = "report.html", "outcomes.csv", "traces.parquet", "run.json"
UNFINISHED = "unfinished"
LOCK_WAIT_S = 2.0  # The workers of a killed run hold the lock for a moment.

_JOB, _LOCK, _MOVING = "glucofmu-study.json", "glucofmu.lock", "glucofmu-moving.json"
_LEFT_BY_THE_SYSTEM = {"Thumbs.db", "desktop.ini", "lost+found"}


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch file beside `path`, which takes its place if the block ends well.

    Missing folders are made. An existing file is replaced: call `refuse_existing` first where it
    could be the user's.
    """
    scratch = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the folder, its permissions and the free space."
        ) from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def refuse_existing(*paths: Path) -> None:
    """Raise if writing any of `paths` would overwrite something."""
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists. Move it away, or choose another output.")


def refuse_unwritable_folder(out: Path) -> None:
    """Raise, before any work is done, unless `out` is a folder to write in or can become one."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, but --out names a folder. Choose another.")
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write to {out}: {nearest} is not a folder that you may write to.")


class OutputFolder:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path = path
        self.scratch = scratch  # For work in progress.
        self.staging = scratch / "results"  # Its files are moved to `path` at the end.
        self.is_resumable = False  # Whether `scratch` outlives an error.


def output_folder(out: Path | str, job: str = "") -> AbstractContextManager[OutputFolder]:
    """Take a folder that is new, empty, or holds unfinished the work that `job` describes."""
    out = absolute(out)
    return _writing(OutputFolder(out, out / UNFINISHED), job, lambda: refuse_occupied(out))


def output_files(*paths: Path) -> AbstractContextManager[OutputFolder]:
    """Take new files in one folder, which may hold others too."""
    files = [absolute(path) for path in paths]
    folder = OutputFolder(files[0].parent, _scratch_beside(files[0]))
    return _writing(folder, "", lambda: refuse_taken(*files))


def refuse_occupied(out: Path) -> None:
    """Raise, before any work is done, if `output_folder` would."""
    refuse_unwritable_folder(out)
    scratch = out / UNFINISHED
    names = {path.name for path in out.glob("[!.]*")} - _LEFT_BY_THE_SYSTEM - _half_moved(scratch)
    if RECORD in names:
        raise InputError(f"{out} already holds a finished run. Name another, or delete it.")
    if (scratch / _JOB).exists() or (
        scratch.is_dir()
        and all(path.name == _LOCK or ".partial" in path.suffixes for path in scratch.iterdir())
    ):
        names -= {UNFINISHED}
    if names:
        raise InputError(
            f"{out} already holds other files, such as '{min(names)}'. Choose a new or empty --out."
        )


def refuse_taken(*paths: Path) -> None:
    """Raise, before any work is done, if `output_files` would."""
    refuse_unwritable_folder(paths[0].parent)
    own = _half_moved(_scratch_beside(paths[0]))
    refuse_existing(*(path for path in paths if path.name not in own))


@contextmanager
def locked(folder: Path, shown: Path) -> Iterator[None]:
    """Make `folder`, and keep other processes out of it. The refusal names `shown`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK).acquire(timeout=LOCK_WAIT_S)
    except Timeout:
        raise InputError(
            f"Another run is writing to {shown}. Wait for it, or choose another --out."
        ) from None
    with held:
        yield


@contextmanager
def _writing(folder: OutputFolder, job: str, refuse: Callable[[], None]) -> Iterator[OutputFolder]:
    refuse()
    scratch, is_new, is_emptied = folder.scratch, not folder.path.exists(), False
    try:
        with locked(scratch, folder.path):
            try:
                folder.is_resumable = bool(_job_in(scratch))
                refuse()  # Another run may have finished while this one waited.
                _prepare(folder, job)
                yield folder
                _publish(folder)
            finally:
                _take_back(folder)
                if is_emptied := not folder.is_resumable:
                    _empty(scratch)
    finally:
        if is_emptied:
            with suppress(OSError):  # Whatever is left there is another run's.
                (scratch / _LOCK).unlink(missing_ok=True)
                scratch.rmdir()
                if is_new:
                    folder.path.rmdir()


def _job_in(scratch: Path) -> bytes:
    return (scratch / _JOB).read_bytes() if (scratch / _JOB).exists() else b""


def _prepare(folder: OutputFolder, job: str) -> None:
    if not folder.is_resumable:
        write_text(folder.scratch / _JOB, job)
    elif _job_in(folder.scratch) != job.encode():
        raise InputError(
            f"{folder.path} holds part of another study, described in {folder.scratch / _JOB}. "
            "Finish it with the command and the version of glucofmu that began it, delete the "
            "folder, or choose another --out."
        )
    _take_back(folder)
    for half_written in folder.scratch.glob(".*.partial*"):
        half_written.unlink()
    folder.staging.mkdir()


def _publish(folder: OutputFolder) -> None:
    files = sorted(folder.staging.iterdir(), key=lambda path: (path.name == RECORD, path))
    refuse_existing(*(folder.path / file.name for file in files))
    # With this list, the next run can tell what a killed one had moved from the user's own files.
    write_text(folder.scratch / _MOVING, json.dumps({file.name: _stamp(file) for file in files}))
    for file in files:
        file.replace(folder.path / file.name)
    folder.is_resumable = False


def _half_moved(scratch: Path) -> set[str]:
    """Return the files that a stopped run had moved into place, unless it had moved them all."""
    if not ((scratch / _MOVING).exists() and any(scratch.glob("results/*"))):
        return set()
    stamps = json.loads((scratch / _MOVING).read_bytes())
    return {name for name, stamp in stamps.items() if _stamp(scratch.parent / name) == stamp}


def _take_back(folder: OutputFolder) -> None:
    for name in _half_moved(folder.scratch):
        _remove(folder.path / name)
    _remove(folder.scratch / _MOVING)
    _remove(folder.staging)


def _empty(scratch: Path) -> None:
    # The job goes last: without it, what is left would look like the user's.
    for path in sorted(scratch.iterdir(), key=lambda path: path.name == _JOB):
        if path.name != _LOCK:
            _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.exists() else []


def _scratch_beside(file: Path) -> Path:
    return file.with_name(f".{file.name}.{UNFINISHED}")
