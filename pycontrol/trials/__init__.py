"""Studies, and running them: in memory, on all cores or on a cluster."""
