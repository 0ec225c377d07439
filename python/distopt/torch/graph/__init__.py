"""Rewrites of an exported FX graph that keep its `no_grad` and `autocast` semantics."""
