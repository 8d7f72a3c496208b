"""A training run: its stages, time budget, checkpoints and output files."""
