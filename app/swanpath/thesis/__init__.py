"""The experiments of the thesis's section 5, on any journeys."""
