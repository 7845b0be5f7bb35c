"""One file for each kind of background work."""
