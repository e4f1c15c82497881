"""Times three masters on one loop of four FMUs: python -m benchmarks.system

What a master costs beyond the FMUs' own `doStep` is measured directly, on copies of the FMUs whose
`doStep` returns at once. Every other call is the real one. Times are CPU times, workers included.
It needs Linux, a C compiler and the `dev` environment.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from fmpy.ssp.simulation import simulate_ssp

from benchmarks import system_peers as peers
from cosim.systems.simulate import simulate_system
from cosim.toolchain.build import build_class
from pycontrol.export.study import export_study

DAY_STEPS = 1440
DAYS = 30
ROUNDS = 3


def cpu_s() -> float:
    children = (child.cpu_times() for child in psutil.Process().children())
    return time.process_time() + sum(each.user + each.system for each in children)


def zipped(folder: Path, out: Path) -> Path:
    return Path(shutil.make_archive(str(out), "zip", folder)).replace(out)


def without_do_step(package: Path, folder: Path) -> Path:
    """Put a library with an empty `fmi2DoStep` in front of each FMU's own."""
    (stub := folder.with_suffix(".c")).write_text("int fmi2DoStep(void) { return 0; }\n")
    for fmu in peers.unpacked(package, folder).glob("resources/*.fmu"):
        files = peers.unpacked(fmu, folder.with_name(fmu.stem))
        (binary,) = files.glob("binaries/linux64/*.so")
        real = binary.with_name(f"_{binary.name[1:]}")  # Its SONAME must change too.
        real.write_bytes(binary.read_bytes().replace(binary.name.encode(), real.name.encode()))
        link = ["-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", f"-l:{real.name}"]
        subprocess.run(["cc", "-shared", "-o", binary, stub, *link], cwd=real.parent, check=True)
        zipped(files, fmu)
    return zipped(folder, folder.with_suffix(".ssp"))


def run(master: str, package: Path, days: int) -> None:
    if master == "glucofmu":
        simulate_system(package, days=days)
    elif master == "fmpy.ssp":
        simulate_ssp(str(package), stop_time=86400.0 * days, step_size=peers.STEP_S)
    else:
        with TemporaryDirectory() as folder:
            loaded = peers.loaded_in_pyfmi(peers.unpacked(package, Path(folder)))
            peers.in_pyfmi(*loaded, days * DAY_STEPS)


def measure(master: str, package: Path) -> None:
    """Print the seconds of a first run of a day, and the least of later short and long runs."""

    def timed(days: int) -> float:
        began = cpu_s()
        run(master, package, days)
        return cpu_s() - began

    first = timed(1)
    rounds = [(timed(1), timed(1 + DAYS)) for _ in range(ROUNDS)]
    print(first, *map(min, zip(*rounds, strict=True)), file=sys.stderr)


def main() -> None:
    names = {"sensor": "Cgm", "pump": "Pump", "controller": "Pid"}
    roles = {role: build_class(f"GlucoFMU.Devices.{name}") for role, name in names.items()}
    with TemporaryDirectory() as scratch:
        real = export_study(None, Path(scratch, "loop.ssp"), scenario="fasting", **roles).path
        hollow = without_do_step(real, Path(scratch, "hollow"))
        print(
            "| Master | Beyond `doStep`, µs a step | First day in a process, s | A later day, s |"
        )
        print("| --- | --- | --- | --- |")
        for master in ("glucofmu", "fmpy.ssp", "pyfmi.Master"):
            command = [sys.executable, "-m", "benchmarks.system", master, hollow]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            first, short, long = map(float, done.stderr.split()[-3:])
            step_us = 1e6 * (long - short) / (DAYS * DAY_STEPS)
            print(f"| {master} | {step_us:.1f} | {first:.2f} | {short:.2f} |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
