"""Runs a model under `torch.export`, and records what the exported graph does not show."""
