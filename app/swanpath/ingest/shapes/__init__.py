"""From the rows of a file to events or journeys: one module for each shape of file."""
