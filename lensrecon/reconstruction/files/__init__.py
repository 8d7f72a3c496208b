"""Reconstruction from input files to output files."""
