"""Real CGM exports, read into one form."""
