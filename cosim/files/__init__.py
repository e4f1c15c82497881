"""Reading the files that users type or export, and writing ours safely."""
