"""The quantities that a fitted relation predicts."""
