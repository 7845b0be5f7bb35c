"""From what users send to valid journeys."""
