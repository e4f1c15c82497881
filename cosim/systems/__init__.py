"""Wired sets of FMUs: read from SSP, stepped together, and written back."""
