"""Other simulators, each in a Python of its own."""

import subprocess
import sys
from pathlib import Path

from cosim.paths import cache_dir
from suite.row import Peer, Row, python_of

_SIMGLUCOSE = "0.2.11"


def rows(simglucose: bool, mgipsim: Path | None) -> list[Row]:
    found = []
    if simglucose:
        peer = Peer("simglucose", _simglucose_python, ("time_simglucose.py", "0.5"))
        found.append(Row("peers", f"simglucose {_SIMGLUCOSE}, 1", peer, 1, 0.5))
    if mgipsim:
        checkout = mgipsim.absolute()
        python = python_of(checkout)
        for patients in (1, 64, 1024):
            arguments = ("time_mgipsim.py", str(checkout), str(patients))
            peer = Peer("py-mgipsim", lambda: python, arguments)
            found.append(Row("peers", f"py-mgipsim, {patients:,}", peer, patients))
    return found


def _simglucose_python() -> Path:
    """It pins an old Gymnasium, and imports `pkg_resources` without declaring it."""
    folder = cache_dir() / "peers" / f"simglucose-{_SIMGLUCOSE}"
    python, installed = folder / "bin/python", folder / "installed"
    if not installed.exists():
        print(f"Installing simglucose in {folder}", file=sys.stderr)
        packages = (f"simglucose=={_SIMGLUCOSE}", "setuptools<81")
        for words in (
            (sys.executable, "-m", "venv", folder),
            (python, "-m", "pip", "install", "--quiet", "--no-compile", *packages),
        ):
            subprocess.run(words, check=True, stdout=sys.stderr)
        installed.touch()
    return python
