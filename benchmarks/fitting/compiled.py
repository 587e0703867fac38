"""A numba simulation of a sweep that calls cutoff's own feature code, and is fast enough to fit the weights with.

Only the state tracking of `cutoff.sweep` is reimplemented. tests/core/test_fitting.py checks that the decisions match.
Runs that stop early are judged here by the same network, where a `Sweep` uses that of `fit_convergence`.
"""

import inspect
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable
from recorded import Task

from cutoff import outliers
from cutoff.rules.outpaced import features, network, peer_matrix, rung_statistics, similarity, trend
from cutoff.rules.outpaced.rungs import FINAL_RUNG, FIRST_JUDGED_RUNG, RUNG_FRACTIONS
from cutoff.rules.peers import Peer
from cutoff.sweep import horizon

for _module in (features, network, peer_matrix, rung_statistics, similarity, trend, horizon, outliers):
    for _, _function in inspect.getmembers(_module, inspect.isfunction):
        if _function.__module__ == _module.__name__:
            register_jitable(_function)

PENDING, RUNNING, COMPLETE, CUT, DIVERGED = range(5)
_FEATURE_COUNT = len(features.FEATURE_NAMES)
_RUNG_FRACTIONS = np.array(RUNG_FRACTIONS)


class Comparisons(NamedTuple):
    """One row for each comparison of a traced run with its peers."""

    runs: np.ndarray
    epochs: np.ndarray
    features: np.ndarray


class _SweepState(NamedTuple):
    scores: np.ndarray
    max_epochs: np.ndarray
    epochs_trained: np.ndarray
    run_states: np.ndarray
    column_keys: np.ndarray  # The maximum horizon and span with which a run's column was written, or 0 if it is dirty.
    inlier_counts: np.ndarray  # The number of its scores that are not outliers.
    matrix: peer_matrix.PeerMatrix


def simulate_sweep(sweep: Task, worker_count: int, weights: network.Network, is_traced: np.ndarray | None = None):
    """Return the epochs that each run trained, and the `Comparisons` of the runs selected by `is_traced`.

    A traced run that is cut continues as a shadow run, hidden from its peers, to give the features of its later rungs.
    """
    is_traced = np.zeros(len(sweep.scores), bool) if is_traced is None else is_traced
    arrays = sweep.scores, sweep.params.T, sweep.lengths, sweep.max_epochs.astype(float)
    return _simulate_sweep(*map(np.ascontiguousarray, arrays), worker_count, weights, is_traced)


@numba.njit
def _simulate_sweep(scores, params, lengths, max_epochs, worker_count, weights, is_traced):
    run_count = len(scores)
    state = _SweepState(
        scores=scores,
        max_epochs=max_epochs,
        epochs_trained=np.zeros(run_count, np.int64),
        run_states=np.full(run_count, PENDING),
        column_keys=np.zeros(run_count),
        inlier_counts=np.zeros(run_count, np.int64),
        matrix=peer_matrix.create_matrix(run_count),
    )
    max_rows = is_traced.sum() * 4 * FINAL_RUNG
    trace = Comparisons(
        runs=np.empty(max_rows, np.int64),
        epochs=np.empty(max_rows, np.int64),
        features=np.empty((max_rows, _FEATURE_COUNT), np.float32),
    )
    row_count = 0
    last_epochs = np.zeros(run_count, np.int64)  # Including the epochs of shadow runs.
    worker_runs = np.full(worker_count, -1)
    is_shadow = np.zeros(run_count, np.bool_)
    width = 0  # The number of runs started.
    sample = np.zeros(0, np.int64)
    relevance = similarity.compute_relevance(params[:0], np.zeros(run_count))
    quantiles = np.empty((0, run_count))

    while width < run_count or (worker_runs >= 0).any() or is_shadow.any():
        for slot in range(worker_count + run_count * is_shadow.any()):
            is_worker = slot < worker_count  # The slots after the workers' belong to the shadow runs.
            is_idle = is_worker and worker_runs[slot] < 0
            if is_idle and width < run_count and not (worker_count == 1 and is_shadow.any()):
                worker_runs[slot] = width
                state.run_states[width] = RUNNING
                width += 1
            run = worker_runs[slot] if is_worker else slot - worker_count
            if run < 0 or not (is_worker or is_shadow[run]):
                continue
            last_epochs[run] += 1
            epoch = last_epochs[run]
            has_diverged = np.isnan(scores[run, epoch - 1])
            is_cut = False
            if is_worker:
                state.epochs_trained[run] = epoch
                state.column_keys[run] = 0

            max_horizon = _estimate_max_horizon(state, run, epoch, width)
            length = min(max_epochs[run], max_horizon)
            rung = _find_rung(epoch / length)
            is_judged = epoch < length and rung > max(_find_rung((epoch - 1) / length), FIRST_JUDGED_RUNG - 1)
            if is_judged and not has_diverged:
                _write_columns(state, run, max_horizon, peer_matrix.compute_span(length), width)
                leader = _find_leader(state, width)
                run_trend = trend.compute_trend(np.arange(1.0, epoch + 1), list(scores[run, :epoch]), length, rung)
                finals = state.matrix.bests[FINAL_RUNG, :width]
                if leader >= 0 and run_trend.best < finals[leader]:
                    ended = np.nonzero((finals > peer_matrix.ABSENT) & (state.matrix.running[:width] == 0))[0]
                    ended = ended[: similarity.compute_sample_size(len(ended))]
                    if len(params) and not np.array_equal(ended, sample):
                        sample = ended
                        relevance, quantiles = _index_params(params, sample, finals)
                    inputs = _build_inputs(state, run, run_trend, rung, length, leader, width, relevance, quantiles)
                    vector = features.compute_features(inputs, 0.0)
                    is_cut = network.predict_utility(weights, vector) < 0
                    if is_traced[run] and row_count < max_rows:
                        trace.runs[row_count] = run
                        trace.epochs[row_count] = epoch
                        trace.features[row_count] = vector
                        row_count += 1

            has_ended = has_diverged or epoch == lengths[run]
            if is_worker and (has_ended or is_cut):
                state.run_states[run] = DIVERGED if has_diverged else CUT if is_cut else COMPLETE
                state.column_keys[run] = 0
                worker_runs[slot] = -1
            is_shadow[run] = is_traced[run] and state.run_states[run] == CUT and not has_ended
    comparisons = Comparisons(trace.runs[:row_count], trace.epochs[:row_count], trace.features[:row_count])
    return state.epochs_trained, comparisons


@numba.njit
def _find_rung(fraction):
    return np.searchsorted(_RUNG_FRACTIONS, fraction, side="right") - 1


@numba.njit
def _estimate_max_horizon(state, run, epoch, width):
    epochs_trained = state.epochs_trained
    longest = -1
    running_epochs = epoch
    for other in range(width):
        if state.run_states[other] == COMPLETE and (longest < 0 or epochs_trained[other] > epochs_trained[longest]):
            longest = other
        if state.run_states[other] == RUNNING:
            running_epochs = max(running_epochs, epochs_trained[other])
    if longest < 0:
        return np.inf
    return horizon.estimate_horizon(float(epochs_trained[longest]), state.max_epochs[longest], float(running_epochs))


@numba.njit
def _write_columns(state, run, max_horizon, span, width):
    key = span + 1e6 * min(max_horizon, 1e6)
    for other in range(width):
        if state.column_keys[other] == key and other != run:
            continue
        state.column_keys[other] = 0 if other == run else key
        if other == run or state.run_states[other] == DIVERGED or not state.epochs_trained[other]:
            peer_matrix.clear_column(state.matrix, other)
            continue
        scores = state.scores[other, : state.epochs_trained[other]]
        inliers = np.nonzero(~outliers.detect_outliers(scores))[0]
        bests = scores[inliers]
        for index in range(1, len(bests)):
            bests[index] = max(bests[index], bests[index - 1])
        state.inlier_counts[other] = len(inliers)
        peer = Peer(
            epochs=inliers + 1.0,
            scores=scores[inliers],
            best=bests[-1],
            horizon=min(state.max_epochs[other], max_horizon),
            params=None,
            running=state.run_states[other] == RUNNING,
            complete=state.run_states[other] == COMPLETE,
            sequence=other,
        )
        peer_matrix.write_column(state.matrix, other, peer, bests, span)


@numba.njit
def _find_leader(state, width):
    """Return the column of the run that `PeerTracker.find_baseline` selects, or -1."""
    finals = state.matrix.bests[FINAL_RUNG]
    best_complete = -1
    for other in range(width):
        if state.matrix.complete[other] and (best_complete < 0 or finals[other] > finals[best_complete]):
            best_complete = other
    first = -1
    second = -1
    for other in range(width):
        if state.matrix.running[other] or other == best_complete:
            if first < 0 or finals[other] > finals[first]:
                first, second = other, first
            elif second < 0 or finals[other] > finals[second]:
                second = other
    if best_complete < 0:
        return second
    is_confirmed = first == best_complete or state.inlier_counts[first] >= outliers.MIN_REPORT_COUNT
    return first if is_confirmed else second


@numba.njit
def _index_params(params, sample, finals):
    values = np.ascontiguousarray(params[: len(params) if len(sample) else 0][:, sample])
    relevance = similarity.compute_relevance(values, finals[sample])
    quantiles = np.empty((len(relevance.indices), params.shape[1]))
    for row, index in enumerate(relevance.indices):
        quantiles[row] = similarity.compute_quantiles(relevance.sorted_values[row], params[index])
    return relevance, quantiles


@numba.njit
def _build_inputs(state, run, run_trend, rung, length, leader, width, relevance, quantiles):
    peers = peer_matrix.compute_peer_statistics(state.matrix, width)
    top_k = peers.top_k_indices
    finals = state.matrix.bests[FINAL_RUNG, :width]
    similarities = similarity.create_zero_similarity(width)
    if len(quantiles):
        similarities = similarity.compute_similarity(quantiles[:, run], quantiles[:, :width], relevance, finals, top_k)
    half_rung = max(0, _find_rung(run_trend.half_fraction))
    return features.FeatureInputs(
        trend=run_trend,
        horizon=length,
        is_horizon_estimated=length != state.max_epochs[run],
        matrix=state.matrix,
        peers=peers,
        rung=rung_statistics.compute_rung_statistics(state.matrix, top_k, rung),
        similarity=similarities,
        leader_column=leader,
        baseline_score=finals[leader],
        peer_bests=peer_matrix.select_bests(state.matrix, width, rung, run_trend.fraction),
        peer_half_bests=peer_matrix.select_bests(state.matrix, width, half_rung, run_trend.half_fraction),
    )
