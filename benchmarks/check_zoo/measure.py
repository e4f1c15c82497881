"""Measures how many planted defects `glucofmu check` finds, and whether sound controllers pass.

    python benchmarks/check_zoo/measure.py defects [NAME ...] [--held-out] [--one-host]
    python benchmarks/check_zoo/measure.py sound [NAME ...] [--seeds 10] [--first-seed 0] [--full]

`defects` prints a line for each mutant, and then the manual's table. Each check ends at its first
failure, so a cause is right only if that finding names it. A mutant that the quick check misses
gets the full one. One that this misses too is run beside its host, to see whether it does harm. So
is a held-out one that only a script finds. `--one-host` plants each defect in one of its hosts, by
turns. `sound` also takes the names of built-in controllers.
"""

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from defects import DEFECTS
from held_out import HELD_OUT
from sound import SOUND
from unlike import UNLIKE

import glucofmu
from cosim.master.setup import Setup
from cosim.processes import can_fork
from pycontrol.check import sandbox
from pycontrol.check.dosing import DOSING
from pycontrol.check.harness import PEOPLE, PHYSIOLOGIES
from pycontrol.check.references import Correcting
from pycontrol.check.runner import open_master
from pycontrol.check.sweeps import SWEEPS
from pycontrol.plugins.arm import make_arm, run_to_end

HERE = Path(__file__).parent


def start_checks_warm():
    """Fork each check from this process, with its kernels loaded, which saves two seconds.

    No controller of the zoo runs here, so a fork remembers no more of one than a new process does.
    """
    for physiology in (*PHYSIOLOGIES, PEOPLE):
        scenario = "free-living" if physiology is PEOPLE else "eventful"
        keys = physiology.model_dump(exclude={"search"})
        arm = make_arm(Setup(**keys, scenario=scenario, days=1).resolve(), Correcting)
        with open_master(arm.world, np.arange(2), np.zeros(2, int)) as master:
            run_to_end(arm, master, seed=0)
    sandbox.WatchedProcess = partial(sandbox.WatchedProcess, fork=can_fork())


def check(controller, **settings):
    return glucofmu.check(controller, fail_fast=True, workers=1, **settings)


def does_harm(mutant, host):
    """Whether anyone, on another seed's challenges, falls below 54 or rises above 300 mg/dL where
    the host stays 30 or 100 mg/dL better."""
    limits = {"fail_low_mg_dl": 54, "low_margin_mg_dl": 30}
    limits |= {"fail_high_mg_dl": 300, "high_margin_mg_dl": 100}
    marks = {"references": [f"{HERE}/sound.py:{host.__name__}"], "search": limits}
    marks["skip"] = ["worst-low", "worst-high", *(each.name for each in DOSING + SWEEPS)]
    return not check(mutant, quick=True, seed=1000, marks=marks).passed


class Result(NamedTuple):
    found: str  # By "quick" or "full", or else "missed".
    is_named: bool
    harms: bool | None  # None if it was not tried.


def measure(defect, host, tries_all):
    name = f"{defect.__name__}In{host.__name__}"
    mutant = f"{HERE / defect.__module__}.py:{name}"
    verdict, found = check(mutant, quick=True), "quick"
    if verdict.passed:
        verdict = check(mutant)
        found = "missed" if verdict.passed else "full"
    harms = any(each.replay for each in verdict.failures) or None  # In a simulated patient.
    if not harms and (verdict.passed or tries_all):
        harms = bool(defect.harm) or does_harm(mutant, host)
    is_named = any(re.search(defect.cause, cause) for cause in verdict.causes)
    words = {True: "does harm", False: "no harm shown", None: "harm not tried"}[harms]
    where = [finding.name for finding in verdict.failures]
    print(found, "named" if is_named else "-", f"({words})", name, where, verdict.causes)
    return Result(found, is_named, harms)


def row(title, results):
    quick = sum(each.found == "quick" for each in results)
    full = sum(each.found != "missed" for each in results)
    named = sum(each.is_named for each in results)
    shares = ((quick, len(results)), (full, len(results)), (named, full))
    cells = (f"{part} ({part / max(whole, 1):.0%})" for part, whole in shares)
    return f"| {title} | {len(results)} | {' | '.join(cells)} |"


def defects(arguments):
    zoo = HELD_OUT if arguments.held_out else DEFECTS
    chosen = [zoo[name] for name in arguments.names] or zoo.values()
    results = [
        measure(each, host, arguments.held_out)
        for turn, each in enumerate(chosen)
        for host in ([each.hosts[turn % len(each.hosts)]] if arguments.one_host else each.hosts)
    ]
    title = f"The {len(chosen)} {'held out' if arguments.held_out else 'of development'}"
    counted = "that do harm" if arguments.held_out else "but misses that show no harm"
    print("| Defects | Mutants | Caught by `--quick` | By the full check | Right cause |")
    print("| --- | --- | --- | --- | --- |")
    print(row(f"{title}: all {counted}", [each for each in results if each.harms is not False]))
    print(row(f"{title}: all", results))


def sound(arguments):
    """Sweeps that use no seed are not played again for a host in which they found nothing."""
    seedless, skip = [each.name for each in SWEEPS if each.name != "random-days"], {}
    files = {each.__name__: HERE / f"{each.__module__}.py" for each in (*SOUND, *UNLIKE)}
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for name in arguments.names or files:
            verdict = check(
                f"{files[name]}:{name}" if name in files else name,
                quick=not arguments.full,
                seed=seed,
                marks={"skip": skip.get(name, [])},
            )
            if verdict.passed and not any(verdict[each].is_suspect for each in seedless):
                skip[name] = seedless
            details = [f"{each.name}: {each.message}" for each in verdict.failures]
            print(verdict.status, name, f"seed {seed}", *details)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["defects", "sound"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--one-host", action="store_true")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_intermixed_args()
    sys.stdout.reconfigure(line_buffering=True)
    start_checks_warm()
    {"defects": defects, "sound": sound}[arguments.what](arguments)
    print(f"{sum(os.times()[:4]):.0f} CPU-seconds.")


if __name__ == "__main__":
    main()
