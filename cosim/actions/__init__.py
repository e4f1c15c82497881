"""What commands do with a model or a system: inspect it, build it to stand alone, or run it."""
