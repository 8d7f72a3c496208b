"""Training data: real and simulated pairs."""
