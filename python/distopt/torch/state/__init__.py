"""Keeps the user's model and optimizer consistent with the copies that the ranks train."""
