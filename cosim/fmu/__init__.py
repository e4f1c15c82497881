"""Reading, loading and calling FMUs: FMI 2 and 3, Co-Simulation and Model Exchange."""
