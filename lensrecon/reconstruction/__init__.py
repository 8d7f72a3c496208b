"""Prepares a camera once, and streams frames through it."""
