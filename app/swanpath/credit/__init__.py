"""Credit and uncertainty from a trained model."""
