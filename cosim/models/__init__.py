"""Physiology models: the built-in ones, the user's Modelica and foreign FMUs."""
