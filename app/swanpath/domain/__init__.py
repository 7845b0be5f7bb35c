"""Journeys, errors, limits and settings."""
