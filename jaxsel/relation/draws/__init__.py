"""Draws of true and measured values, for mocks and for replicas of a sample."""
