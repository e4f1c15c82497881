"""A child process that trades lines of text, has a deadline for each, and never outlives us."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, cast

LONGEST_LINE_BYTES = 64_000_000
GRACE_S = 2.0  # To exit once its input has closed.
_POLL_S = 0.05
_ERROR_LINES = 12
# Leads the child's process group, and ends it when our end of its pipe closes, even by SIGKILL.
_GUARD = "import os; os.read(0, 1); os.killpg(0, 9)"


class ChildError(Exception):
    """The message continues a sentence that starts with the program's name."""


class Child:
    def __init__(
        self, command: Sequence[str], folder: Path, timeout_s: float, show_stderr: bool
    ) -> None:
        self._timeout_s, self._deadline, self._late = timeout_s, float("inf"), False
        self._errors: deque[bytes] = deque(maxlen=_ERROR_LINES)
        self._closed = threading.Event()
        self._guard = None
        if os.name == "posix":
            guard = [sys.executable, "-I", "-S", "-c", _GUARD]
            self._guard = subprocess.Popen(guard, stdin=PIPE, stdout=DEVNULL, process_group=0)
        try:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                stdin=PIPE,
                stdout=PIPE,
                stderr=None if show_stderr else PIPE,
                process_group=self._guard.pid if self._guard else None,
            )
        except (OSError, ValueError) as error:
            if self._guard:
                self._guard.communicate()
            raise ChildError(f"could not be started: {error}.") from error
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._listener = threading.Thread(target=self._keep_errors, daemon=True)
        self._watcher.start()
        self._listener.start()

    def send(self, lines: bytes) -> None:
        self._deadline = time.monotonic() + self._timeout_s
        with suppress(OSError):  # If it has ended, `receive` says how.
            self._input.write(lines)
            self._input.flush()
        self._deadline = float("inf")

    def receive(self) -> bytes:
        """Return the next line that is not blank."""
        self._deadline = time.monotonic() + self._timeout_s
        while (line := self._output.readline(LONGEST_LINE_BYTES)).isspace():
            pass
        self._deadline = float("inf")
        if self._late:
            raise ChildError(
                f"gave no answer in {self._timeout_s:g} s. End each reply with a newline and "
                f"flush it, or raise timeout_s.{self._last_errors()}"
            )
        if not line:
            self.close()
            raise ChildError(f"{self._ending()} before it answered.{self._last_errors()}")
        return line

    def close(self, grace_s: float = GRACE_S) -> None:
        """Close its input, let it finish, then end it and whatever it started."""
        if self._closed.is_set():
            return
        try:
            self._deadline = time.monotonic() + grace_s
            with suppress(OSError):
                self._input.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            self._closed.set()
            self._watcher.join()
            self._kill()
            self._process.wait()
            if self._guard:
                self._guard.communicate()
            self._output.close()
            self._listener.join(GRACE_S)

    def _watch(self) -> None:
        # Killing it closes its pipes, which wakes a blocked read or write.
        while not self._closed.wait(_POLL_S):
            has_ended = self._process.poll() is not None  # Its children may still hold the pipes.
            if has_ended or time.monotonic() > self._deadline:
                self._late = not has_ended
                self._kill()
                return

    def _kill(self) -> None:
        if self._guard:  # Not yet reaped, so the group's number is still its own.
            with suppress(OSError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        self._process.kill()

    def _keep_errors(self) -> None:
        if stream := self._process.stderr:
            with stream:
                self._errors.extend(iter(lambda: stream.readline(300), b""))

    def _ending(self) -> str:
        code = self._process.returncode
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}"

    def _last_errors(self) -> str:
        self.close(grace_s=0)
        text = b"".join(self._errors.copy()).decode(errors="replace").strip()
        return f" Its last error output:\n{text}" if text else ""
