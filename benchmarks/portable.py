"""Times a portable FMU against OpenModelica's, in one run: python -m benchmarks.portable

Both go through the `fmpy` engine as `--model` would have them: the portable FMU in a worker
process, whose CPU time counts too. The basal rate changes at every step of five minutes.
"""

import sys
from contextlib import closing

import numpy as np

from benchmarks.system import cpu_s
from cosim.actions.standalone import export_fmu
from cosim.engines.choice import open_engine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.models.catalog import load_model
from cosim.models.interface import CARBS, INSULIN

PATIENTS, STEPS, ROUNDS = 100, 288, 3
MEAL_STEPS = (84, 150, 228)


def day(model: str) -> tuple[float, np.ndarray]:
    """Return patient-days per CPU-second in the best round, and the day's glucose."""
    names = tuple(map(str, range(PATIENTS)))
    patients = Patients(load_model(model), names, {"weight": np.linspace(50, 110, PATIENTS)})
    everyone, times_s = np.ones(PATIENTS, dtype=bool), []
    shares = np.random.default_rng(0).uniform(0.5, 1.5, (STEPS, PATIENTS))
    inputs, glucose = inputs_at_rest(5, PATIENTS), np.empty((STEPS, PATIENTS))
    with closing(open_engine("fmpy", patients)) as engine:
        for _ in range(ROUNDS):
            began_s = cpu_s()
            engine.reset(everyone)
            basal_u_min = engine.read("basalRate") / 60
            for step in range(STEPS):
                inputs[INSULIN] = shares[step] * basal_u_min
                inputs[INSULIN, 0] += 4.0 * (step in MEAL_STEPS)
                inputs[CARBS] = 10.0 * (step in MEAL_STEPS)
                engine.advance(inputs, everyone)
                glucose[step] = engine.glucose_mg_dl[0]
            times_s.append(cpu_s() - began_s)
    return PATIENTS / min(times_s), glucose


def main(models: list[str]) -> None:
    print("| Model | OpenModelica | Portable | Ratio | Largest gap, mg/dL |")
    print("| --- | --- | --- | --- | --- |")
    for model in models:
        theirs, expected = day(model)
        ours, found = day(str(export_fmu(model, portable=True)))
        gap = np.abs(found - expected).max()
        print(f"| `{model}` | {theirs:.0f} | {ours:.0f} | {ours / theirs:.1f} | {gap:.1g} |")


if __name__ == "__main__":
    main(sys.argv[1:] or ["uva-padova", "hovorka", "sorensen-t2d"])
