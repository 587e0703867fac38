"""Stopping rules."""

from cutoff.rules.act import ACT
from cutoff.rules.base import Needs, Progress, Rule, Verdict, evaluate_rule
from cutoff.rules.outpaced import STRICTNESS, Outpaced
from cutoff.rules.peers import PeerSnapshot
from cutoff.rules.simple import Plateau, Stalled, Target, Threshold, TimeLimit
from cutoff.rules.unrecoverable import Unrecoverable

__all__ = [
    "ACT",
    "STRICTNESS",
    "Needs",
    "Outpaced",
    "PeerSnapshot",
    "Plateau",
    "Progress",
    "Rule",
    "Stalled",
    "Target",
    "Threshold",
    "TimeLimit",
    "Unrecoverable",
    "Verdict",
    "evaluate_rule",
]
