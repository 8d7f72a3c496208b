"""Calibration slides, and the pairs that a recording of them gives. Nothing here imports torch."""
