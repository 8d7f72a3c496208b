"""Reconstruction of movies: temporal averaging and smoothing."""
