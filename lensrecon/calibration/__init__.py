"""Fits a camera model to pairs: the registration, the PSF and the optics."""
