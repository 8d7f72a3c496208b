"""Networks, the registry and the weights format."""
