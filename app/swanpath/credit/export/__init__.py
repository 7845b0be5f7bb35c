"""Journeys and their credit as files, written a few thousand journeys at a time."""
