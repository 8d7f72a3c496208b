"""Masks, scenes and imperfect cameras."""
