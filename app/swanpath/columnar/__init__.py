"""Journeys as columns: the arrays, partitions and slices that every estimator and report reads."""
