"""The simulated world: patients, engines, scenarios, devices, outcomes and reports."""

import gymnasium

gymnasium.register(
    "Glucose-v0",
    entry_point="cosim.gym.single:GlucoseEnv",
    vector_entry_point="cosim.gym.vector:GlucoseVectorEnv",
)
gymnasium.register(
    "GlucoseNormalized-v0",
    entry_point="cosim.gym.single:GlucoseEnv",
    vector_entry_point="cosim.gym.vector:GlucoseVectorEnv",
    kwargs={
        "normalize": True,
        "observations": (
            *("cgm_mg_dl[12]", "cgm_trend_mg_dl_min", "cgm_missed", "insulin_on_board_u"),
            *("carbs_on_board_g", "basal_u_h", "carb_ratio_g_u", "correction_mg_dl_u"),
        ),
    },
)
gymnasium.register("System-v0", entry_point="cosim.gym.system:SystemEnv")
