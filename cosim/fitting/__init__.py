"""Fits a virtual patient to one person's CGM readings, meals and insulin."""
