"""Runs JAX's functions on distopt's ranks."""

from distopt.jax.compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
