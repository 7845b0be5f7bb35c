"""Settings, logs and temporary folders."""
