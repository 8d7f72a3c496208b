"""Trains the general `mmcn` weights on simulated captures."""
