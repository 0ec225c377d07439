"""Locates things in the user's code and model, so that a message can name them."""
