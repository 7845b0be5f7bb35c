"""Figures for plotly.js, as plain JSON."""
