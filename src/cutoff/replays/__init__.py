"""Simulation of logged runs through the code that decides on live ones."""

from cutoff.replays.comparison import replay
from cutoff.replays.result import Outcome, Replay, Setting

__all__ = ["Outcome", "Replay", "Setting", "replay"]
