"""The commands that work on stored data, in the local database or on a server."""
