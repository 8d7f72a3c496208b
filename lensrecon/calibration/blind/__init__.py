"""Fits a camera to captures alone, with their scenes as unknowns."""
