"""From journeys to a calibrated, evaluated ensemble."""
