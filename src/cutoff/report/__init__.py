"""Presentation of runs: terminal text, JSON, CSV and plots."""
