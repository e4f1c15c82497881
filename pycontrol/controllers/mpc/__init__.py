"""Zone model predictive control."""
