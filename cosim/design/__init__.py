"""Models for control design: a patient as a linear system, or as CasADi functions."""
