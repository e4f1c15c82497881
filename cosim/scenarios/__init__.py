"""What happens to a patient: meals, exercise, illness and device faults."""
