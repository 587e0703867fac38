"""Runs that are compared with each other, in memory or through a shared directory."""

from cutoff.sweep.sweep import Sweep

__all__ = ["Sweep"]
