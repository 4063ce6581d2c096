"""Estimates, patient-level intervals and thresholds. Arrays only."""
