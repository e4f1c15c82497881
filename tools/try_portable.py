"""Runs portable FMUs' other binaries on x86-64 Linux: python -m tools.try_portable [MODEL...]

On Debian it needs `apt-get install wine wine64 qemu-user libc6-arm64-cross`. Each binary runs a
day of meals and doses, and takes over the Linux binary's saved state at noon. The first run spends
about a minute on a C library for the Windows host. It exits with 1 if any binary disagrees.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import fmpy
import numpy as np

import glucofmu
from cosim.fmu.description import read_fmu
from cosim.models.catalog import BUILT_IN
from cosim.portable.zig import PLATFORMS, package_folder, run_zig

# By platform: its folder in an FMI 2 FMU, and what runs its programs here.
HOSTS = {
    "x86_64-linux": ("linux64", []),
    "x86_64-windows": ("win64", ["wine"]),
    "aarch64-linux": ("aarch64-linux", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
}
MOST_GAP = 1e-6  # In mg/dL. Only the C libraries' exp, log and pow differ, in their last bit.


def day(path: Path, platform: str, scratch: Path) -> np.ndarray:
    fmu, (folder, runner) = read_fmu(path), HOSTS[platform]
    (binary,) = (scratch / path.stem / "binaries" / folder).iterdir()
    ports = (str(fmu.variable(name).reference) for name in ("insulin", "carbs", "plasmaGlucose"))
    arguments = [binary.relative_to(scratch), fmu.token, *ports, f"{path.stem}.state"]
    printed = subprocess.check_output(
        [*runner, f"./{platform}.exe", *arguments],
        cwd=scratch,
        env=os.environ | {"WINEDEBUG": "-all"},
        text=True,
    )
    return np.loadtxt(printed.splitlines())


def main(models: list[str]) -> int:
    source, gaps = Path(__file__).with_name("portable_host.c").absolute(), []
    with TemporaryDirectory() as name:
        scratch, headers = Path(name), package_folder("fmpy") / "c-code"
        for platform in HOSTS:
            target = ["-target", PLATFORMS[platform], "-O2", "-ffp-contract=off"]
            run_zig(scratch, "cc", *target, "-I", headers, source, "-o", f"{platform}.exe")
        for model in models:
            path = glucofmu.build(model, portable=True)
            fmpy.extract(str(path), scratch / path.stem)
            expected, *others = (day(path, platform, scratch) for platform in HOSTS)
            for platform, found in zip(list(HOSTS)[1:], others, strict=True):
                gaps.append(np.abs(found - expected).max())
                print(f"{model} on {platform}: within {gaps[-1]:.1g} mg/dL of x86_64-linux")
    return int(not np.max(gaps) <= MOST_GAP)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(BUILT_IN)))
