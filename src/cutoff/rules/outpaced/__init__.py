"""The sweep's rule: cut a run once further training is likely to cost more than it gains.

At each rung, the run's `trend` is compared with the `peer_matrix`, its `rung_statistics` and the `similarity` of the
hyperparameters. These give scale-free `features`, from which the `network` predicts the worth of further training.
Those modules are limited to what numba compiles, for `benchmarks/fitting`.

Where runs end by their own early stopping, a second network reads the run's `convergence` against the `references`.
"""

import math
from dataclasses import dataclass

import numpy as np

from cutoff.curve import MAX_SCORE
from cutoff.errors import ParameterError
from cutoff.rules.base import Needs, Progress, Rule, Verdict
from cutoff.rules.outpaced.comparisons import Comparison, create_comparison
from cutoff.rules.outpaced.rungs import find_new_rung
from cutoff.rules.peers import Baseline, PeerSnapshot
from cutoff.validation import validate_number

STRICTNESS = {"careful": 0.0, "balanced": 0.5, "aggressive": 1.0}
_MIN_WORTH_SCALE = 4.0  # The minimum worth is this at strictness 1, and its negative at strictness 0.
# The standard errors by which a configuration may trail at the start of a repeat, at its end, and between two.
# The first two are lower because the network adds its own allowance, most of all at early rungs.
_START_Z_SCORE = 1.1
_END_Z_SCORE = 2.0
_SKIP_Z_SCORE = 2.5
# The networks weigh the cost of a whole candidate, of which one repeat is only a part. A configuration that has
# survived a repeat is also far more likely to win than a new one, and is exposed to a wrong cut in each repeat.
_FIRST_REPEAT_WORTH = 2.0
_LATER_REPEAT_WORTH = 5.0
# A configuration that is ahead on the repeats that it has completed trains this fraction of the next one unjudged.
_MIN_FRACTION_WHILE_AHEAD = 0.5


@dataclass(frozen=True)
class Outpaced(Rule):
    """Cut a run that is unlikely to beat the others in its sweep. A sweep's only run and its best run are never cut.

    `strictness` is "careful", "balanced", "aggressive" or a number from 0 to 1.
    """

    strictness: str | float = "balanced"

    needs = Needs(peers=True, horizon=True)

    def __post_init__(self) -> None:
        level = STRICTNESS.get(self.strictness) if isinstance(self.strictness, str) else self.strictness
        if level is None:
            names = ", ".join(map(repr, STRICTNESS))
            message = f"strictness must be {names} or a number from 0 to 1, got {self.strictness!r}."
            raise ParameterError(message, "strictness")
        object.__setattr__(self, "strictness", validate_number("strictness", level, minimum=0, maximum=1))

    def is_comparison_due(self, previous_epoch: float, epoch: float, horizon: float) -> bool:
        return find_new_rung(previous_epoch, epoch, horizon) is not None

    def judge(self, progress: Progress) -> Verdict | None:
        peers = progress.peers
        if peers is None:
            return None
        rung = find_new_rung(progress.last_stoppable_epoch, progress.epoch, peers.horizon)
        if rung is None:
            return None
        baseline = peers.baseline
        if baseline is None:
            return Verdict(fires=False)
        if verdict := self.judge_start(peers):
            return verdict
        is_ahead = baseline.shared_repeat_count and baseline.deficit < 0
        if is_ahead and progress.epoch < _MIN_FRACTION_WHILE_AHEAD * peers.horizon:
            return Verdict(fires=False)
        epochs, scores = _list_finite_reports(progress)
        best = max(scores)
        z_score = _START_Z_SCORE + (_END_Z_SCORE - _START_Z_SCORE) * progress.epoch / peers.horizon
        slack = self._tolerance_factor * z_score * baseline.next_std_error - baseline.deficit
        if best + slack >= baseline.score:
            return Verdict(fires=False)

        comparison = create_comparison(epochs, scores, rung, progress.max_epochs, peers, baseline, slack)
        if comparison is None:
            return Verdict(fires=False)
        worth = _predict_worth(comparison, baseline, slack)
        if worth >= self._min_worth:
            return Verdict(fires=False, peers=comparison.peer_count, worth=worth)
        leader_value = progress.sign * baseline.score
        return Verdict(
            fires=True,
            threshold=self._estimate_threshold(comparison, best, baseline, slack, worth),
            reason="outpaced",
            detail=f"it trails {baseline.label!r} at {leader_value:.6g} and {comparison.explain_cut(slack)}",
            peers=comparison.peer_count,
            leader=baseline.label,
            worth=worth,
        )

    def judge_start(self, peers: PeerSnapshot) -> Verdict | None:
        baseline = peers.baseline
        if baseline is None:
            return None
        max_deficit = self._tolerance_factor * _SKIP_Z_SCORE * baseline.std_error
        if baseline.has_pruned_repeat or baseline.deficit > max_deficit:
            detail = f"its other repeats have lost to {baseline.label!r}"
            return Verdict(fires=True, reason="outpaced", detail=detail, peers=1, leader=baseline.label)
        return None

    @property
    def _tolerance_factor(self) -> float:
        return 1.4 - 0.8 * float(self.strictness)

    @property
    def _min_worth(self) -> float:
        return _MIN_WORTH_SCALE * (2 * float(self.strictness) - 1)

    def _estimate_threshold(
        self, comparison: Comparison, best: float, baseline: Baseline, slack: float, worth: float
    ) -> float:
        """Estimate the lowest best score at which a curve of this shape would continue, by one bisection step."""
        upper_bound = baseline.score - slack  # A run that reaches the baseline always continues.
        offset = (best + upper_bound) / 2 - best
        midpoint = best + offset
        if not (best < midpoint < upper_bound and best + (slack + offset) < baseline.score):
            return upper_bound
        midpoint_margin = _predict_worth(comparison, baseline, slack + offset) - self._min_worth
        if midpoint_margin < 0:
            return upper_bound
        margin = worth - self._min_worth
        root = midpoint - (midpoint - best) * midpoint_margin / (midpoint_margin - margin)
        return root if root > best else midpoint


def _predict_worth(comparison: Comparison, baseline: Baseline, offset: float) -> float:
    """Round the prediction, because the last digits of sums depend on the order in which a process read the runs."""
    worth = comparison.predict_worth(offset)
    if baseline.shared_repeat_count is not None:
        worth += _LATER_REPEAT_WORTH if baseline.shared_repeat_count else _FIRST_REPEAT_WORTH
    return round(worth, 6)


def _list_finite_reports(progress: Progress) -> tuple[list[float], list[float]]:
    epochs = progress.history.epochs[: progress.at + 1].tolist()
    scores = progress.history.scores[: progress.at + 1].tolist()
    if math.hypot(*scores) <= MAX_SCORE:
        return epochs, scores
    is_finite = np.isfinite(scores)
    return np.array(epochs)[is_finite].tolist(), np.array(scores)[is_finite].clip(-MAX_SCORE, MAX_SCORE).tolist()
