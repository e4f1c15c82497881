"""Proximal policy optimisation (Schulman et al. 2017), for a pump with no meal announcements."""
