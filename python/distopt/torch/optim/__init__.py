"""Reads the user's optimizer and learning-rate schedulers."""
