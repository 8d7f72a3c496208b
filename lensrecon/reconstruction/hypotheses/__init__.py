"""Hypothesis tests: solve a thumbnail under each interpretation of a camera's files, and compare them."""
