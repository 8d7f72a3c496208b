"""ADMM: the terms of its objective, its step, and the drivers that choose its parameters."""
