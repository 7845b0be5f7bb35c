"""The timelines estimator: a self-controlled case series of each person's exposures and orders."""
