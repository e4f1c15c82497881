"""The engine that steps many patients per vector instruction, with a kernel made from the model."""
