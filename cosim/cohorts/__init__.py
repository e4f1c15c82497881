"""Groups of patients: parameters for the model, and therapy profiles for the controller."""
