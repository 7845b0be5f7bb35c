"""The encoder, a trained model, and the columns that both read."""
