"""One comparison of a run with its peers. There is one kind for runs of a known length, and one for the others."""

import math
from pathlib import Path
from typing import Protocol

import numpy as np

from cutoff.rules.outpaced.convergence import (
    CONVERGENCE_FEATURE_NAMES,
    ConvergenceInputs,
    can_catch_up,
    compute_convergence_features,
    create_profile,
    find_learning_rate,
)
from cutoff.rules.outpaced.digest import PeerDigest
from cutoff.rules.outpaced.features import FeatureInputs, compute_features
from cutoff.rules.outpaced.network import load_network, predict_utility
from cutoff.rules.outpaced.peer_matrix import compute_span
from cutoff.rules.outpaced.references import ReferenceDigest
from cutoff.rules.outpaced.trend import compute_trend
from cutoff.rules.peers import Baseline, PeerSnapshot

CONVERGENCE_WEIGHTS_FILE = Path(__file__).with_name("convergence_weights.json")


class Comparison(Protocol):
    """`offset` is added to the run's scores, and must leave its best below the baseline."""

    peer_count: int

    def predict_worth(self, offset: float) -> float: ...
    def explain_cut(self, offset: float) -> str: ...


class _HorizonComparison:
    def __init__(self, inputs: FeatureInputs) -> None:
        self._inputs = inputs
        self.peer_count = inputs.peers.peer_count

    def predict_worth(self, offset: float) -> float:
        return predict_utility(load_network(), compute_features(self._inputs, offset))

    def explain_cut(self, offset: float) -> str:
        trend = self._inputs.trend
        gap = self._inputs.baseline_score - trend.best - offset
        if trend.report_count > 1 and trend.improvement <= 0:
            return "has stopped improving"
        if trend.report_count > 1 and trend.improvement * -math.log2(trend.fraction) < gap:
            return "is improving too slowly to catch up"
        if ahead_count := np.count_nonzero(self._inputs.peer_bests > trend.best):
            return f"{ahead_count} of {self.peer_count} other runs had done better by this point"
        return "is unlikely to gain enough to pass it"


class _ConvergenceComparison:
    def __init__(self, inputs: ConvergenceInputs) -> None:
        self._inputs = inputs
        self.peer_count = inputs.peer_count

    def predict_worth(self, offset: float) -> float:
        network = load_network(CONVERGENCE_WEIGHTS_FILE, CONVERGENCE_FEATURE_NAMES)
        return predict_utility(network, compute_convergence_features(self._inputs, offset))

    def explain_cut(self, offset: float) -> str:
        run = self._inputs.run
        if len(run.epochs) > 1 and run.best_epoch <= run.last_epoch / 2:
            return "has stopped improving"
        return "is unlikely to pass it before its own early stopping"


def create_comparison(
    epochs: list[float],
    scores: list[float],
    rung: int,
    max_epochs: float | None,
    peers: PeerSnapshot,
    baseline: Baseline,
    slack: float,
) -> Comparison | None:
    """Return the comparison of a curve that trails `baseline` by more than `slack`, or None if it is exempt."""
    if peers.early_stopping_patience is None:
        trend = compute_trend(epochs, scores, peers.horizon, rung)
        peer_digest = peers.get_digest(PeerDigest, compute_span(peers.horizon))
        return _HorizonComparison(peer_digest.build_inputs(trend, rung, peers, baseline, max_epochs))
    digest = peers.get_digest(ReferenceDigest, math.inf)
    run = create_profile(np.array(epochs), np.array(scores), find_learning_rate(peers.params))
    max_epochs = max_epochs or peers.horizon
    if not digest.complete_count or can_catch_up(run, baseline.score - run.best - slack, max_epochs):
        return None
    inputs = ConvergenceInputs(
        run=run,
        max_epochs=max_epochs,
        patience=peers.early_stopping_patience,
        references=digest.list_references(),
        leader=digest.get_profile(baseline.run_id),
        is_leader_running=digest.peers[baseline.run_id].running,
        baseline_score=baseline.score,
        peer_count=len(digest.peers),
        running_count=digest.running_count,
        complete_count=digest.complete_count,
    )
    return _ConvergenceComparison(inputs)
