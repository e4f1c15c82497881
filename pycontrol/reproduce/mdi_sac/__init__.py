"""Injection therapy with ILC and soft actor-critic: Jaloli and Cescon (2023)."""
