"""Times a day in py-mgipsim: python time_mgipsim.py CHECKOUT PATIENTS, in an empty folder.

This is its fastest closed loop: the extended Hovorka model on pump therapy, in 5-minute steps.
Its 20 subjects repeat to fill the batch. Only its solver is timed, not the making of inputs.
"""

import json
import os
import sys
import time
from copy import deepcopy
from pathlib import Path
from statistics import median

STEP_MIN, SPLITS, SUBJECTS = 5, 20, 20
CLIPPED_MMOL_L, MG_DL_PER_MMOL_L = (1, 32), 18.016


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
    """Solve the inputs that its controller gave the first subjects again, in far shorter steps.

    Its equations clip glucose in the state itself, which only a stepper like its own respects.
    """
    import numpy as np
    from pymgipsim.ODESolvers.ode_solvers import rk4_single_step

    arrays = model.states, model.inputs, model.parameters
    states, inputs, parameters = (each.as_array[:SUBJECTS] for each in arrays)
    tight = states.copy()
    for sample in range(1, states.shape[2]):
        now, given = tight[:, :, sample - 1].copy(), inputs[:, :, sample - 1]
        for _ in range(SPLITS):
            now = rk4_single_step(model.model, STEP_MIN / SPLITS, now, 0.0, parameters, given)
        tight[:, :, sample] = now
    volumes_l = model.parameters.VG[:SUBJECTS, None]
    both_mmol_l = [each[:, model.glucose_state] / volumes_l for each in (states, tight)]
    return float(np.ptp(np.clip(both_mmol_l, *CLIPPED_MMOL_L), axis=0).max() * MG_DL_PER_MMOL_L)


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
