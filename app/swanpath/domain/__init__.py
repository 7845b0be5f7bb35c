"""Journeys, events, errors and limits."""
