"""Times simglucose's closed loop: python time_simglucose.py DAYS.

One adult is on its basal-bolus controller and its 5-minute sensor. It has no batched stepping.
"""

import json
import sys
import time
from datetime import datetime

from simglucose.actuator.pump import InsulinPump
from simglucose.controller.basal_bolus_ctrller import BBController
from simglucose.patient.t1dpatient import Action, T1DPatient
from simglucose.sensor.cgm import CGMSensor
from simglucose.simulation.env import T1DSimEnv
from simglucose.simulation.scenario import CustomScenario

PATIENT = "adult#001"


def closed_loop(days):
    meals = CustomScenario(datetime(2024, 1, 1), [(1, 65), (6.5, 90)])
    devices = CGMSensor.withName("GuardianRT", seed=0), InsulinPump.withName("Insulet")
    env, controller = T1DSimEnv(T1DPatient.withName(PATIENT), *devices, meals), BBController()
    observation, reward, done, info = env.reset()
    cpu_s, wall_s = time.process_time(), time.perf_counter()
    for _ in range(round(288 * days)):
        action = controller.policy(observation, reward, done, **info)
        observation, reward, done, info = env.step(action)
    return {"cpu_s": time.process_time() - cpu_s, "wall_s": time.perf_counter() - wall_s}


def error_mg_dl():
    """Over three hours after a meal and its bolus."""
    usual, tight = T1DPatient.withName(PATIENT), T1DPatient.withName(PATIENT)
    tight._odesolver.set_integrator("dop853", rtol=1e-11, atol=1e-11)
    gaps = []
    for minute in range(180):
        action = Action(CHO=65 * (minute == 0), insulin=0.02 + 6.5 * (minute == 0))
        usual.step(action)
        tight.step(action)
        gaps.append(abs(usual.state[3] - tight.state[3]) / usual._params.Vg)
    return max(gaps)


if __name__ == "__main__":
    print(json.dumps(closed_loop(float(sys.argv[1])) | {"error_mg_dl": error_mg_dl()}))
