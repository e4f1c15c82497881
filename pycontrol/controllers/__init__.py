"""The built-in controllers and the pieces that they share."""
