"""Published studies, run again and set beside their papers."""
