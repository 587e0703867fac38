"""The command line. Each command is a module with a `run_command(options)`, and is imported on demand."""

from cutoff.cli.dispatch import main

__all__ = ["main"]
