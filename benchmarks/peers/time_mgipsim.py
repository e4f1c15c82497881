"""Times a day in py-mgipsim: python time_mgipsim.py CHECKOUT PATIENTS, in an empty folder.

This is its fastest closed loop: the extended Hovorka model on its pump therapy, in 5-minute steps.
Its 20 subjects repeat to fill the batch. Only the solver's loop is timed, not the making of inputs.
"""

import json
import os
import sys
import time
from copy import deepcopy
from pathlib import Path
from statistics import median

STEP_MIN, SUBJECTS, MG_PER_MMOL = 5, 20, 180.16


def cohort_of(patients):
    from pymgipsim.generate_inputs import generate_inputs_main
    from pymgipsim.generate_settings import generate_simulation_settings_main
    from pymgipsim.generate_subjects import generate_virtual_subjects_main
    from pymgipsim.InputGeneration.activity_settings import activity_args_to_scenario
    from pymgipsim.Interface.parser import generate_parser_cli
    from pymgipsim.Utilities.simulation_folder import load_settings_file
    from pymgipsim.VirtualPatient.VirtualPatient import VirtualCohort

    options = generate_parser_cli().parse_args([])
    vars(options).update(
        model_name="T1DM.ExtHovorka",
        controller_name="SAPT",
        patient_names=[f"Patient_{i % SUBJECTS + 1}" for i in range(patients)],
        number_of_days=1,
        sampling_time=STEP_MIN,
        running_speed=0.0,
        no_print=True,
    )
    folder = Path("SimulationResults/timed")
    folder.mkdir(parents=True)
    study = load_settings_file(options, folder)
    activity_args_to_scenario(study, options)
    stages = generate_simulation_settings_main, generate_virtual_subjects_main, generate_inputs_main
    for stage in stages:
        study = stage(study, options, folder)
    cohort = VirtualCohort(study)
    cohort.singlescale_model.preprocessing()
    return cohort


def error_mg_dl(model):
    """Solve the inputs that its controller gave the first subjects again, tightly."""
    import numpy as np
    from scipy.integrate import solve_ivp

    arrays = model.states, model.inputs, model.parameters
    states, inputs, parameters = (each.as_array[:SUBJECTS] for each in arrays)

    def slopes(_, flat, sample):
        now = flat.reshape(len(states), -1).copy()
        return model.model(now, float(sample), parameters, inputs[:, :, sample - 1]).ravel()

    exact, gaps = states[:, :, 0].ravel(), []
    for sample in range(1, states.shape[2]):
        solved = solve_ivp(slopes, (0, STEP_MIN), exact, args=(sample,), rtol=1e-9, atol=1e-9)
        exact = solved.y[:, -1]
        gap_mmol = (exact.reshape(len(states), -1) - states[:, :, sample])[:, model.glucose_state]
        gaps.append(np.abs(gap_mmol / model.parameters.VG[:SUBJECTS]).max() * MG_PER_MMOL / 10)
    return max(gaps)


def main(checkout, patients):
    # It reads and writes relative to the current folder. The checkout itself stays as it is.
    Path("pymgipsim").symlink_to(Path(checkout, "pymgipsim").absolute())
    sys.path.insert(0, str(Path.cwd()))
    sys.dont_write_bytecode = True
    os.environ["NUMBA_CACHE_DIR"] = str(Path("../mgipsim-kernels").resolve())

    cohort, cpu_s, wall_s = cohort_of(patients), [], []
    for _ in range(3):
        solver = deepcopy(cohort.model_solver)
        began = time.process_time(), time.perf_counter()
        solver.do_simulation(no_progress_bar=True)
        cpu_s.append(time.process_time() - began[0])
        wall_s.append(time.perf_counter() - began[1])
    times = {"cpu_s": median(cpu_s), "wall_s": median(wall_s)}
    print(json.dumps(times | {"error_mg_dl": error_mg_dl(solver.model)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
