"""What all estimators share: credit as draws, its calibration, and the rule-based models."""
