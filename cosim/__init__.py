"""The simulated world: patients, engines, scenarios, devices, outcomes and reports."""
