"""Decoders for image, array, raw and video file formats."""
