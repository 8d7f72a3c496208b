"""Measures a point source's pattern while a camera is being built. Nothing here imports torch."""
