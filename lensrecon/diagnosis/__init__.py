"""Detects faults in a PSF, its captures and its pairs, with remedies. Nothing here imports torch."""
