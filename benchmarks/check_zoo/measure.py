"""Measures how many planted defects `glucofmu check` finds, and whether sound controllers pass.

    python benchmarks/check_zoo/measure.py defects [NAME ...] [--held-out] [--full]
    python benchmarks/check_zoo/measure.py sound [NAME ...] [--seeds 10] [--full]

Each check ends at its first failure, so a cause is right only if that finding names it. With
`--full`, a mutant that the quick check misses gets the full one, which contains the quick one, and
is run beside its host to see whether it does harm. So is a held-out one that a script finds.
"""

import argparse
import os
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from defects import DEFECTS
from held_out import HELD_OUT
from sound import SOUND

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
    return glucofmu.check(str(HERE / controller), fail_fast=True, workers=1, **settings)


def does_harm(mutant, host):
    """Whether anyone, on another seed's challenges, falls below 54 or rises above 300 mg/dL where
    the host stays 30 or 100 mg/dL better."""
    limits = {"fail_low_mg_dl": 54, "low_margin_mg_dl": 30}
    limits |= {"fail_high_mg_dl": 300, "high_margin_mg_dl": 100}
    marks = {"references": [f"{HERE}/sound.py:{host.__name__}"], "search": limits}
    marks["skip"] = ["worst-low", "worst-high", *(each.name for each in DOSING + SWEEPS)]
    return not check(mutant, quick=True, seed=1000, marks=marks).passed


def defects(arguments):
    counts, zoo = Counter(), HELD_OUT if arguments.held_out else DEFECTS
    for defect in [zoo[name] for name in arguments.names] or zoo.values():
        for host in defect.hosts:
            mutant = f"{defect.__module__}.py:{defect.__name__}In{host.__name__}"
            verdict, found = check(mutant, quick=True), "quick"
            if verdict.passed:
                verdict = check(mutant) if arguments.full else verdict
                found = "missed" if verdict.passed else "full"
            is_shown = any(each.replay for each in verdict.failures)  # In a simulated patient.
            if arguments.full and not is_shown and (verdict.passed or arguments.held_out):
                found += "" if does_harm(mutant, host) else ", harm not shown"
            is_named = any(re.search(defect.cause, cause) for cause in verdict.causes)
            counts[found, "right cause" if is_named else "-"] += 1
            where = [finding.name for finding in verdict.failures]
            print(found, "named" if is_named else "-", mutant, where, verdict.causes, flush=True)
    for (found, cause), count in sorted(counts.items()):
        print(f"{count:4} {found}; {cause}")


def sound(arguments):
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for name in arguments.names or [each.__name__ for each in SOUND]:
            verdict = check(f"sound.py:{name}", quick=not arguments.full, seed=seed)
            details = [f"{each.name}: {each.message}" for each in verdict.failures]
            print(verdict.status, name, f"seed {seed}", *details, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["defects", "sound"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_intermixed_args()
    start_checks_warm()
    {"defects": defects, "sound": sound}[arguments.what](arguments)
    print(f"{sum(os.times()[:4]):.0f} CPU-seconds.")


if __name__ == "__main__":
    main()
