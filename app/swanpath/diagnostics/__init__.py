"""Checks of a trained model, comparisons of models, and each channel's fitted curves."""
