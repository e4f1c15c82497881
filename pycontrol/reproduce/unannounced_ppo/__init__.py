"""Unannounced glucose loads and recurrent PPO: López-Palau et al. (2025)."""
