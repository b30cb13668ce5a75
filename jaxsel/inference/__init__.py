"""Optimisation, sampling and batch fitting of a generic likelihood and simulator. It contains no astronomy."""
