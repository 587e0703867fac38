"""Adapters that let cutoff govern training frameworks. Import the one that you need."""
