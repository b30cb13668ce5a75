"""Quadrature, interpolation and log-space functions, on arrays."""
