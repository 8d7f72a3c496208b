"""Optimisers for network and camera parameters."""
