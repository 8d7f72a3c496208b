"""The similarity of two arrays, by which frames, PSFs and spectra are compared."""

import math

import numpy as np


def compute_cosine_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Takes real arrays of one shape. Returns 0 if either is all zeros."""
    norm_product = math.sqrt((first**2).sum() * (second**2).sum())
    return float((first * second).sum() / (norm_product or 1))
