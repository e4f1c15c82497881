"""The one loop: scenario, devices and engine, stepped for a whole cohort."""
