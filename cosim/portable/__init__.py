"""Portable FMUs: C written from the sorted equations, and compiled for every desktop platform."""
