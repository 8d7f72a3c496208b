"""Fits the constants of multiscale ADMM."""
