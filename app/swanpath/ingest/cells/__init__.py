"""From the text of cells to values."""
