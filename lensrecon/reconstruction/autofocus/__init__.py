"""Selection of the PSF's magnification or plane from a capture."""
