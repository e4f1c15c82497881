"""The simulated world: patients, engines, scenarios, devices, outcomes and reports."""

import gymnasium

gymnasium.register(
    "Glucose-v0",
    entry_point="cosim.gym.single:GlucoseEnv",
    vector_entry_point="cosim.gym.vector:GlucoseVectorEnv",
)
gymnasium.register("System-v0", entry_point="cosim.gym.system:SystemEnv")
