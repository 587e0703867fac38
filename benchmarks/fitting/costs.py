"""Simulate a sweep, and compute the cost of each cut that was possible in it."""

from typing import NamedTuple

import numpy as np
from recorded import Task

from cutoff.rules.outpaced.network import Network
from fitting import augmentation, compiled

# When all runs start at once, no complete curve is available, so the full miss weight would cost more compute.
_FULLY_PARALLEL_MISS_WEIGHT = 0.6


class Dataset(NamedTuple):
    """Comparisons of many runs. Run i has the rows `offsets[i]` to `offsets[i + 1]`, and the weight `weights[i]`.

    A row's `effects` are the changes that a cut there causes in the sweep's compute, its regret, the probability of
    missing its best run, and the baseline of later runs. `gains` is the fraction of its gap that the run later gained.
    """

    features: np.ndarray
    effects: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray


def merge_datasets(datasets: list[Dataset], weights: list[float]) -> Dataset:
    lengths = np.concatenate([np.diff(each.offsets) for each in datasets])
    run_weights = [each.weights * weight / sum(weights) for each, weight in zip(datasets, weights, strict=True)]
    return Dataset(
        features=np.concatenate([each.features for each in datasets]),
        effects=np.concatenate([each.effects for each in datasets]),
        gains=np.concatenate([each.gains for each in datasets]),
        offsets=np.r_[0, lengths.cumsum()],
        weights=np.concatenate(run_weights),
    )


def _compute_max_distribution(candidates: np.ndarray, sample_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the possible maxima of a sample of `candidates` without replacement, and the probability of each."""
    if not sample_size:
        return np.array([-np.inf]), np.ones(1)
    counts = np.arange(len(candidates), 0, -1)
    cdf = np.cumprod(np.r_[1, np.maximum(counts - sample_size, 0) / counts])
    return np.sort(candidates)[::-1], -np.diff(cdf)


def build_dataset(task: Task, network: Network, random: np.random.Generator) -> Dataset:
    run_count, worker_count = augmentation.SWEEP_SHAPES[random.integers(len(augmentation.SWEEP_SHAPES))]
    task = augmentation.sample_scenario(task, random)
    all_bests = task.compute_cumulative_bests()
    run_count = min(run_count, len(all_bests))
    sweep = task.select_runs(np.arange(run_count))
    bests = all_bests[:run_count]
    finals = bests[:, -1]
    # Most runs are far below the best, so they are subsampled and weighted by their inverse probability.
    is_new_best = finals > np.r_[-np.inf, np.maximum.accumulate(finals)[:-1]]
    is_top_decile = finals > np.quantile(finals, 0.9)
    trace_probabilities = np.where(is_new_best, 1, np.where(is_top_decile, 0.5, min(1, 6 / run_count)))
    is_traced = random.uniform(size=run_count) < trace_probabilities
    epochs_trained, comparisons = compiled.simulate_sweep(sweep, worker_count, network, is_traced)
    order = np.argsort(comparisons.runs, kind="stable")
    runs = comparisons.runs[order]
    epochs = comparisons.epochs[order]

    effects = np.zeros((len(runs), 4), np.float32)
    uncut_lengths = np.minimum(np.isfinite(sweep.scores).sum(axis=1) + 1, sweep.lengths)
    effects[:, 0] = (epochs - uncut_lengths[runs]) / sweep.lengths.sum()
    gains = np.zeros(len(runs), np.float32)
    observed_bests = bests[np.arange(run_count), epochs_trained - 1]
    judged_runs, offsets = np.unique(runs, return_index=True)
    for run in judged_runs:
        # Earlier and concurrent runs keep their simulated results. For later runs, the expectation over all
        # candidates gives costs of much lower variance than the sampled runs do.
        rows = runs == run
        started_count = min(run_count, run + worker_count)
        pending_count = run_count - started_count
        peer_best = np.delete(observed_bests[:started_count], run).max(initial=-1e300)
        current_bests = bests[run, epochs[rows] - 1]
        gaps = peer_best - current_bests
        clipped_gains = np.minimum(finals[run] - current_bests, 1e3 * gaps + 1e-30).clip(0)
        gains[rows] = clipped_gains / (np.maximum(gaps, 0) + 1e-30)
        if finals[run] <= peer_best:
            continue
        future_bests, probabilities = _compute_max_distribution(all_bests[started_count:, -1], pending_count)
        sweep_bests = np.maximum(current_bests, peer_best)
        shortfalls = np.maximum(0, finals[run] - np.maximum(sweep_bests[:, None], future_bests))
        spread = max(finals[run] - np.median(finals), 1e-300)
        effects[rows, 1] = shortfalls / np.maximum(shortfalls, spread) @ probabilities
        effects[rows, 2] = (shortfalls > 0) @ probabilities
        # The expected fraction of the sweep's runs for which this one would be the baseline.
        affected_fraction = min(pending_count, 1 / (1e-3 + (all_bests[:, -1] > finals[run]).mean())) / run_count
        baseline_drops = finals[run] - sweep_bests
        effects[rows, 3] = affected_fraction * baseline_drops / np.maximum(baseline_drops, spread)
    effects[:, 1:3] *= task.miss_weight * (_FULLY_PARALLEL_MISS_WEIGHT if worker_count >= run_count else 1.0)
    weights = 1 / trace_probabilities[judged_runs]
    return Dataset(comparisons.features[order], effects, gains, np.r_[offsets, len(runs)], weights)
