"""Sensors, pumps and pens."""
