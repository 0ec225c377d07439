"""Keeps the user's model and optimizer true to the copies that the ranks train."""
