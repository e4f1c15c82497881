"""The command line: a thin layer on functions that return data."""

from pycontrol.cli.app import main

__all__ = ["main"]
