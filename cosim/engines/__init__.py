"""Engines solve a model for many patients at once, behind one protocol."""
