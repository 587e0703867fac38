"""Configurations, each trained on several folds or seeds, and ranked by their mean.

Folds differ in difficulty, so two configurations are compared only on the repeats that both have. If their means
over all R repeats are equal and the difference on one repeat has the standard deviation s, then the sum of the
differences over k repeats has the standard error s sqrt(k (1 - k/R)).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import numpy as np

from cutoff.record import Repeat, RunRecord
from cutoff.rules.peers import Baseline
from cutoff.score import RunScore
from cutoff.state import RunState
from cutoff.sweep.index import IndexView

type ScoresByRepeat = Mapping[Repeat, float]

_MAX_NOISE_SAMPLES = 30
_MIN_DEGREES_OF_FREEDOM = 3
_RUNNING_NOISE_FACTOR = 2.0  # Repeats that are still training can drift further apart.
# The winner of a cross-validated search seldom trails by a larger fraction on a validation set that all folds share.
_PROXY_MARGIN_FRACTION = 0.05


@dataclass(frozen=True)
class Configuration:
    name: str
    repeats: int | None
    peers: dict[Repeat, RunRecord]
    scores: ScoresByRepeat
    complete_scores: ScoresByRepeat
    failed_count: int
    has_lost: bool
    search: str


class ConfigurationTracker:
    def __init__(self, index: IndexView) -> None:
        self.by_name: dict[str, Configuration] = {}
        self._index = index
        self._repeat_labels: set[Repeat] = set()
        self._contenders: dict[str, Configuration] = {}
        self._repeated: dict[str, Configuration] = {}  # Those with several complete repeats, the latest last.
        self._ranking: list[Configuration] | None = None
        self._noise = 0.0

    def update_configuration(self, name: str, scores: Mapping[str, RunScore]) -> None:
        records = list(filter(self._index.is_included, self._index.list_by_name(name)))
        # A search that trains a configuration again may have replaced only some of the earlier repeats so far.
        search = max(records, key=lambda record: record.updated).search if records else ""
        records = [record for record in records if record.search == search]
        peers = [record for record in records if record.id in scores]
        configuration = self.by_name[name] = Configuration(
            name=name,
            repeats=max((record.repeats or 0 for record in records), default=0) or None,
            peers={record.repeat: record for record in peers},
            scores={record.repeat: scores[record.id].trusted_score for record in peers},
            complete_scores={record.repeat: scores[record.id].best_score for record in peers if record.is_complete},
            failed_count=sum(record.id not in scores and len(record.history) > 0 for record in records),
            has_lost=any(record.is_pruned or record.state is RunState.DIVERGED for record in records),
            search=search,
        )
        self._repeat_labels.update(configuration.peers)
        self._ranking = None
        self._contenders.pop(name, None)
        self._repeated.pop(name, None)
        if configuration.scores and not configuration.has_lost:
            self._contenders[name] = configuration
        if len(configuration.complete_scores) > 1:
            self._repeated[name] = configuration

    def is_complete(self, configuration: Configuration) -> bool:
        """Tell whether a configuration has its final mean. A minority of failed repeats does not prevent that."""
        count = len(configuration.complete_scores)
        repeats = configuration.repeats or len(self._repeat_labels)
        return not configuration.has_lost and count + configuration.failed_count >= repeats and 2 * count > repeats

    def rank_contenders(self) -> list[Configuration]:
        """Return the configurations that have not lost: the complete ones first, then by a lower bound of the mean."""
        if self._ranking is None:
            contenders = list(self._contenders.values())
            self._noise = self._estimate_noise()
            keys = {}
            for each, mean in zip(contenders, compute_means(contenders), strict=True):
                count = len(each.complete_scores)
                lower_bound = mean - self._compute_std_error(max(1, count), each.repeats) / max(0.5, count)
                keys[each.name] = not self.is_complete(each), not count, -lower_bound, each.name
            self._ranking = sorted(contenders, key=lambda each: keys[each.name])
        return self._ranking

    def find_baseline(self, judged: RunRecord, has_pruned_repeat: bool) -> Baseline | None:
        ranking = [each for each in self.rank_contenders() if each.search == judged.search]
        # Until some configuration is complete, the second best is exempt too.
        exempt_count = 1 if ranking and self.is_complete(ranking[0]) else 2
        if len(ranking) < exempt_count or any(each.name == judged.name for each in ranking[:exempt_count]):
            return None
        leader = ranking[exempt_count - 1]
        own = self.by_name.get(judged.name)
        own_scores = {} if own is None or own.search != judged.search else own.complete_scores
        shared = [repeat for repeat in own_scores if repeat in leader.complete_scores and repeat != judged.repeat]
        deficit = sum(leader.complete_scores[repeat] - own_scores[repeat] for repeat in shared)
        margin = _compute_proxy_margin(fmean(leader.scores.values())) if judged.is_proxy else 0.0
        record = leader.peers.get(judged.repeat) or next(iter(leader.peers.values()))
        return Baseline(
            score=leader.scores.get(judged.repeat, -math.inf),
            run_id=record.id,
            name=record.name,
            label=self._index.get_label(record),
            deficit=deficit - margin * (len(shared) + 1),
            std_error=self._compute_std_error(len(shared), judged.repeats),
            next_std_error=self._compute_std_error(len(shared) + 1, judged.repeats),
            has_pruned_repeat=has_pruned_repeat,
            shared_repeat_count=len(shared),
        )

    def _compute_std_error(self, count: int, repeats: int | None) -> float:
        unseen_fraction = max(0.0, 1 - count / repeats) if repeats else 1.0
        return self._noise * math.sqrt(count * unseen_fraction)

    def _estimate_noise(self) -> float:
        """Return the standard deviation of the difference between two good configurations on one repeat."""
        repeated = [each.complete_scores for each in islice(reversed(self._repeated.values()), _MAX_NOISE_SAMPLES)]
        if repeated:
            return _estimate_paired_noise(repeated)
        # No configuration has two results yet, so any distance between the better ones may be noise.
        means = sorted(fmean(each.scores.values()) for each in self.by_name.values() if each.scores)
        spread = means[-1] - means[(len(means) - 1) // 2] if means else 0.0
        running = [each.scores for each in self._contenders.values() if len(each.scores) > 1][:_MAX_NOISE_SAMPLES]
        return min(spread, _RUNNING_NOISE_FACTOR * _estimate_paired_noise(running)) if running else spread


def compute_means(configurations: Sequence[Configuration]) -> list[float]:
    """Return each mean score. A missing repeat is imputed from the configuration that has the most."""
    all_scores = [each.complete_scores or each.scores for each in configurations]
    reference = _select_reference(all_scores)
    return [_compute_imputed_mean(scores, reference) for scores in all_scores]


def _select_reference(all_scores: Sequence[ScoresByRepeat]) -> ScoresByRepeat:
    return max(all_scores, key=lambda scores: (len(scores), sum(scores.values())), default={})


def _compute_imputed_mean(scores: ScoresByRepeat, reference: ScoresByRepeat) -> float:
    differences = [scores[repeat] - reference[repeat] for repeat in scores if repeat in reference]
    if not differences:
        return fmean(scores.values()) if scores else -math.inf
    offset = fmean(differences)
    return fmean([*scores.values(), *(reference[repeat] + offset for repeat in reference if repeat not in scores)])


def _estimate_paired_noise(all_scores: Sequence[ScoresByRepeat]) -> float:
    reference = _select_reference(all_scores)
    sum_of_squares = 0.0
    degrees = 0
    for scores in all_scores:
        differences = [scores[repeat] - reference[repeat] for repeat in scores if repeat in reference]
        if scores is not reference and len(differences) > 1:
            sum_of_squares += float(np.var(differences)) * len(differences)
            degrees += len(differences) - 1
    # The variance of one configuration's results includes the folds' difficulty, so it is an upper bound.
    unpaired_variance = 2 * float(np.var(list(reference.values()), ddof=1))
    total_degrees = max(degrees, _MIN_DEGREES_OF_FREEDOM)
    variance = (sum_of_squares + (total_degrees - degrees) * unpaired_variance) / total_degrees
    return math.sqrt(variance * (1 + 2 / total_degrees))


def _compute_proxy_margin(score: float) -> float:
    """Return how far a configuration may trail on a proxy and still win. Near a perfect accuracy that is less."""
    margin = _PROXY_MARGIN_FRACTION * abs(score)
    return min(margin, (1 - score) / 2) if 0 < score <= 1 else margin
