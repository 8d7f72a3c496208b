"""Reconstruction of volumes and depth maps."""
