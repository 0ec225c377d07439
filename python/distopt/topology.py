"""Lets `pickle` load a `Topology` from version 0.1.0, which defined the class in this module."""

from distopt.runtime.topology import Topology

__all__ = ["Topology"]
