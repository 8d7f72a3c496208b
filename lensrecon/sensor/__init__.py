"""Converts counts to linear intensity: black level, Bayer, defects and binning."""
