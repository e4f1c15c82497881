"""The controller's process. It answers each line of its input with one line.

The lines are pickles. They pass only between a check and its own child, never through a file.
"""

import faulthandler
import os
import pickle
import sys
import traceback
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

from cosim.errors import GlucoFmuError
from pycontrol.check.jobs import Breakdown
from pycontrol.check.pulse import PID, STACK_FILE, open_pulse


def encode(message: object) -> bytes:
    return b64encode(pickle.dumps(message)) + b"\n"


def decode(line: bytes) -> Any:
    return pickle.loads(b64decode(line))


def serve(folder: Path) -> None:
    from pycontrol.check.rig import Rig
    from pycontrol.check.watched import Watch

    # The controller must be able neither to read our requests nor to write into our replies.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable((folder / STACK_FILE).open("w"), all_threads=False)
    watch = Watch(open_pulse(folder))
    watch.pulse[PID] = os.getpid()
    rig = Rig(watch)
    for line in requests:
        method, arguments = decode(line)
        try:
            result = getattr(rig, method)(*arguments)
        except (Breakdown, GlucoFmuError) as error:
            result = error
        except Exception:
            result = RuntimeError(f"The check's own process failed:\n{traceback.format_exc()}")
        replies.write(encode((result, watch.printed)))
        replies.flush()
    os._exit(0)  # A thread that the controller left running must not keep the process alive.
