"""One module per command. Each has `register(app)` and keeps its heavy imports inside."""
