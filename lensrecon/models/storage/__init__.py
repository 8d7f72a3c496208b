"""Weights files and the migration of their older formats."""
