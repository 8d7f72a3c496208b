"""Trains a network for one camera."""
