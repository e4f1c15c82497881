"""Finds a day's best insulin doses in hindsight, and replays them in the simulator.

No controller can know its patient and meals this well, so the result shows what is left to gain.
Needs `pip install 'glucofmu[casadi]'`.
"""

import casadi
import numpy as np
import pandas as pd

import glucofmu

MODEL, PATIENT = "uva-padova", "adult#001"
STEP_MIN, STEPS, TARGET_MG_DL = 15, 96, 110
MEALS_G = {120: 50, 420: 70, 780: 80}  # By minute. Each takes one step to eat.

minutes = STEP_MIN * np.arange(STEPS + 1)
carbs_g_min = np.array([MEALS_G.get(minute, 0) / STEP_MIN for minute in minutes[:-1]])
patient = glucofmu.to_casadi(MODEL, PATIENT, outputs="plasmaGlucose")
day = patient.step(STEP_MIN).mapaccum(STEPS)

problem = casadi.Opti()
insulin_u_min = problem.variable(1, STEPS)
_, glucose = day(patient.x0, casadi.vertcat(insulin_u_min, carbs_g_min[None]))
# On a log scale, a low costs more than a high that is as far from the target.
cost = casadi.sumsqr(casadi.log(glucose / TARGET_MG_DL)) + 0.1 * casadi.sumsqr(insulin_u_min)
problem.minimize(cost)
problem.subject_to(insulin_u_min >= 0)
problem.set_initial(insulin_u_min, patient.u0[0])
settings = {"hessian_approximation": "limited-memory", "tol": 1e-3, "print_level": 0, "sb": "yes"}
problem.solver("ipopt", {"print_time": False}, settings)
best = problem.solve()

doses = {"insulin_u_min": best.value(insulin_u_min).clip(min=0), "carbs_g_min": carbs_g_min}
table = pd.DataFrame(doses).reindex(range(STEPS + 1), fill_value=0).assign(minute=minutes)
replay = glucofmu.simulate(table, MODEL, PATIENT).set_index("minute")["plasma_glucose_mg_dl"]
gap_mg_dl = np.abs(replay[minutes[1:]] - best.value(glucose)).max()
print(f"Insulin: {STEP_MIN * doses['insulin_u_min'].sum():.1f} U")
print(f"Simulator: {replay.min():.0f} to {replay.max():.0f} mg/dL")
print(f"Largest gap to the plan: {gap_mg_dl:.2f} mg/dL")
