"""Estimates of lift, their checks, the design of a test, and the calibration of credit."""
