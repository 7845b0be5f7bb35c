"""The `swanpath` command. Heavy imports wait until a command runs."""
