"""`glucofmu check`: finds how a controller breaks, or hurts a patient, and says why."""
