"""Reads the user's optimizers and learning-rate schedulers, and traces updates."""
