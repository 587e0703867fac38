"""The rule's digest of a sweep: the peer matrix, and the statistics that are cached until it changes."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from cutoff.curve import MAX_SCORE, FloatArray
from cutoff.params import flatten_params
from cutoff.rules.outpaced import peer_matrix, similarity
from cutoff.rules.outpaced.features import FeatureInputs
from cutoff.rules.outpaced.peer_matrix import ABSENT, PeerMatrix, PeerStatistics
from cutoff.rules.outpaced.rung_statistics import RungStatistics, compute_rung_statistics
from cutoff.rules.outpaced.rungs import FINAL_RUNG, find_rung
from cutoff.rules.outpaced.similarity import CATEGORY_CODE, MISSING_CODE, Relevance, Similarity
from cutoff.rules.outpaced.trend import Trend
from cutoff.rules.peers import Baseline, Peer, PeerSnapshot

_INITIAL_WIDTH = 16
_MAX_PARAM_COUNT = 1000


class PeerDigest:
    def __init__(self, span: float) -> None:
        self._span = span
        self._columns: dict[str, int] = {}
        self._matrix = peer_matrix.create_matrix(_INITIAL_WIDTH)
        self._max_report_fractions = np.zeros(FINAL_RUNG + 1)  # An upper bound for each rung, over all peers.
        self._params = _ParamIndex()
        self._statistics: PeerStatistics | None = None
        self._top_k_indices: list[int] = []
        self._rung_statistics: dict[int, RungStatistics] = {}
        self._similarity: tuple[Mapping[str, Any], Similarity] | None = None

    def update_peer(self, run_id: str, peer: Peer | None) -> None:
        column = self._columns.setdefault(run_id, len(self._columns))
        if column == len(self._matrix.horizons):
            padding = peer_matrix.create_matrix(column)
            self._matrix = PeerMatrix(*map(np.hstack, zip(self._matrix, padding, strict=True)))
        if peer is None:
            peer_matrix.clear_column(self._matrix, column)
        else:
            peer_matrix.write_column(self._matrix, column, peer, np.maximum.accumulate(peer.scores), self._span)
            fractions = self._matrix.report_fractions[:, column]
            np.maximum(self._max_report_fractions, fractions, out=self._max_report_fractions)
            self._params.by_column.setdefault(column, peer.params)
        self._statistics = None
        self._similarity = None
        if column in self._top_k_indices:
            self._rung_statistics.clear()

    def build_inputs(
        self, trend: Trend, rung: int, peers: PeerSnapshot, baseline: Baseline, max_epochs: float | None
    ) -> FeatureInputs:
        statistics = self._statistics or self._refresh_statistics()
        if rung not in self._rung_statistics:
            self._rung_statistics[rung] = compute_rung_statistics(self._matrix, statistics.top_k_indices, rung)
        if self._similarity is None or self._similarity[0] != peers.params:
            self._similarity = peers.params, self._params.compare_params(peers.params, self._matrix, statistics)
        return FeatureInputs(
            trend=trend,
            horizon=peers.horizon,
            is_horizon_estimated=peers.horizon != max_epochs,
            matrix=self._matrix,
            peers=statistics,
            rung=self._rung_statistics[rung],
            similarity=self._similarity[1],
            leader_column=self._columns[baseline.run_id],
            baseline_score=baseline.score,
            peer_bests=self._select_bests(rung, trend.fraction),
            peer_half_bests=self._select_bests(max(0, find_rung(trend.half_fraction)), trend.half_fraction),
        )

    def _refresh_statistics(self) -> PeerStatistics:
        self._statistics = peer_matrix.compute_peer_statistics(self._matrix, len(self._columns))
        top_k_indices = self._statistics.top_k_indices.tolist()
        if top_k_indices != self._top_k_indices:
            self._top_k_indices = top_k_indices
            self._rung_statistics.clear()
        return self._statistics

    def _select_bests(self, rung: int, fraction: float) -> FloatArray:
        if self._max_report_fractions[rung] <= fraction:  # The fast path, for runs that report at the same epochs.
            return self._matrix.bests[rung, : len(self._columns)]
        return peer_matrix.select_bests(self._matrix, len(self._columns), rung, fraction)


class _ParamIndex:
    """The peers' hyperparameters, and the cached quantiles of the relevant ones."""

    def __init__(self) -> None:
        self.by_column: dict[int, Mapping[str, Any]] = {}
        self._sample_columns: list[int] = []
        self._relevant_names: list[str] = []
        self._relevance: Relevance | None = None
        self._quantiles = np.empty((0, 0))

    def compare_params(self, params: Mapping[str, Any], matrix: PeerMatrix, peers: PeerStatistics) -> Similarity:
        width = len(self.by_column)
        if not params:
            return similarity.create_zero_similarity(width)
        finals = matrix.bests[FINAL_RUNG, :width]
        ended_columns = np.nonzero((finals > ABSENT) & (matrix.running[:width] == 0))[0]
        sample_columns = ended_columns[: similarity.compute_sample_size(len(ended_columns))].tolist()
        if sample_columns != self._sample_columns:
            self._update_relevance(sample_columns, finals[sample_columns])
        relevance = self._relevance
        if relevance is None:
            return similarity.create_zero_similarity(width)
        new_params = [self.by_column[column] for column in range(self._quantiles.shape[1], width)]
        values = _encode_params([flatten_params(each) for each in (*new_params, params)], self._relevant_names)
        quantiles = np.array(list(map(similarity.compute_quantiles, relevance.sorted_values, values, strict=True)))
        self._quantiles = np.hstack((self._quantiles, quantiles[:, :-1]))
        return similarity.compute_similarity(quantiles[:, -1], self._quantiles, relevance, finals, peers.top_k_indices)

    def _update_relevance(self, columns: list[int], scores: FloatArray) -> None:
        self._sample_columns = columns
        self._relevance = None
        rows = [flatten_params(self.by_column[column]) for column in columns]
        names = sorted({name for row in rows for name in row})[:_MAX_PARAM_COUNT]
        if not names:
            return
        relevance = similarity.compute_relevance(_encode_params(rows, names), scores)
        if len(relevance.indices):
            self._relevance = relevance
            self._relevant_names = [names[index] for index in relevance.indices]
            self._quantiles = np.empty((len(relevance.indices), 0))


def _encode_params(rows: list[dict[str, Any]], names: list[str]) -> FloatArray:
    return np.array([[_encode_value(row.get(name)) for row in rows] for name in names])


def _encode_value(value: Any) -> float:
    if value is None:
        return MISSING_CODE
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < MAX_SCORE:
        return float(value)
    return CATEGORY_CODE * (3 + zlib.crc32(ascii(value).encode()))
