"""Gymnasium environments on the master."""
