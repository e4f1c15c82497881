"""Finds controllers, and makes every kind speak the batched protocol."""
