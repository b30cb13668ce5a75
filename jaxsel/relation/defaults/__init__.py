"""The starts, bounds, priors and host mixture that a sample implies."""
