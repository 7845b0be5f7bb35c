"""Broken tracking: daily series, alarms, and the outages that users mark."""
