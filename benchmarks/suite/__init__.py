"""The rows of `run.py`, and how they are measured."""
