"""Consensus glucose metrics, for simulated and real traces alike."""
