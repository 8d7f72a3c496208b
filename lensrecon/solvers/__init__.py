"""Wiener deconvolution, ADMM and FISTA against an `Operator`, and their priors."""
