"""Scores of reconstructions against ground truth, and the tables and figures that present them."""
