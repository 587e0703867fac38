"""Data augmentation: derive sweeps of other sizes, orders, lengths, scales and hyperparameters from one task."""

from dataclasses import replace

import numpy as np
import recorded
from recorded import Task

# Pairs of run count and worker count, each repeated in proportion to its probability.
SWEEP_SHAPES = [(100, 1)] * 6 + [(60, 1)] * 3 + [(100, 8)] * 3 + [(25, 1)] * 4 + [(40, 1)] * 2 + [(50, 50)] * 4
SWEEP_SHAPES += [(200, 4), (100, 32), (50, 16), (25, 4), (10, 1), (8, 2), (100, 100), (20, 20), (8, 8), (4, 4)]
# Late onsets and mixed lengths are rare, but without these weights such sweeps would often miss their best run.
_LATE_ONSET_MISS_WEIGHT = 2.5
_MIXED_LENGTHS_MISS_WEIGHT = 7.0


def perturb_task(task: Task, random: np.random.Generator) -> Task:
    """Return a recorded `task` randomly truncated, downsampled, filtered, rescaled or with added noise."""
    if len(set(task.lengths)) == 1:
        scores = task.scores
        if random.uniform() < 0.25 and scores.shape[1] > 15:
            scores = scores[:, : max(8, int(scores.shape[1] * random.uniform(0.3, 1)))]
        if random.uniform() < 0.4 and scores.shape[1] >= 20:
            stride = random.integers(2, max(3, scores.shape[1] // 8))
            scores = scores[:, (scores.shape[1] - 1) % stride :: stride]
        lengths = np.full(len(scores), scores.shape[1])
        task = Task(scores, task.params, lengths, max_epochs=lengths, is_ordered=task.is_ordered)
    finals = task.compute_final_bests()
    if random.uniform() < 0.3 and len(finals) >= 100:
        is_selected = finals >= np.quantile(finals, random.uniform(0.2, 0.6))
    else:  # Dropping the top runs varies the best run of a small task.
        is_selected = finals <= np.quantile(finals, min(1, random.uniform(0.7, 1.2)))
        is_selected &= random.random(len(finals)) < 0.8
    task = task.select_runs(np.flatnonzero(is_selected))
    best = finals[is_selected].max()
    spread = best - np.median(finals[is_selected])
    if not 0 < spread < 1e100:
        return task
    if random.uniform() < 0.3:
        return replace(task, scores=-np.log(np.maximum(0, best - task.scores) / spread + random.uniform(0.3, 3)))
    if random.uniform() < 0.2:
        noise = random.standard_normal(task.scores.shape) * spread * random.uniform(0, 0.05)
        return replace(task, scores=task.scores + noise)
    return task


def apply_early_stopping(task: Task, patience: int, max_epochs: int, min_delta: float = 0.0) -> Task:
    """End each run once `patience` epochs have gained at most `min_delta`, as a user's own early stopping would."""
    bests = task.compute_cumulative_bests()
    has_stalled = bests[:, patience:] <= bests[:, :-patience] + min_delta
    stop_epochs = np.where(has_stalled.any(axis=1), has_stalled.argmax(axis=1) + patience + 1, task.lengths)
    return replace(task, lengths=np.minimum(stop_epochs, task.lengths), max_epochs=np.full(len(bests), max_epochs))


def divide_lengths(task: Task, divisors: np.ndarray) -> Task:
    lengths = np.minimum(task.lengths, np.maximum(3, task.lengths // divisors))
    return replace(task, lengths=lengths, max_epochs=lengths)


def delay_onsets(task: Task, random: np.random.Generator) -> Task:
    """Prepend a plateau to each run, as in a warm-up or before grokking, and speed up the rest of its curve."""
    run_count, epoch_count = task.scores.shape
    max_delay = random.uniform(0.1, 0.5) if random.uniform() < 0.6 else random.uniform(0.5, 1.2)
    delays = random.uniform(max_delay * random.choice([0, 0, 0.2]), max_delay, (run_count, 1)) * epoch_count
    speed = 1 + random.uniform(0, 8) * max_delay**2
    indices = np.floor((np.arange(epoch_count) - delays) * speed).astype(int)
    first_scores = np.nan_to_num(task.scores[:, 0], nan=np.nanmedian(task.scores[:, 0]))
    median_final = np.median(task.compute_final_bests()).clip(first_scores.min())
    improvement = abs(median_final - np.median(first_scores)) + first_scores.std()
    depths = random.uniform(0, 2) + 0.003 * random.standard_normal(indices.shape)
    plateau = np.quantile(first_scores, 0.05) - improvement * depths
    shifted_scores = np.take_along_axis(task.scores, indices.clip(0, epoch_count - 1), axis=1)
    return replace(task, scores=np.where(indices < 0, plateau, shifted_scores))


def sample_scenario(task: Task, random: np.random.Generator) -> Task:
    """Return `task` with randomly chosen run lengths, onsets, run order and hyperparameter columns."""
    epoch_count = task.scores.shape[1]
    selector = random.uniform()
    has_equal_lengths = len(set(task.lengths)) == 1
    if selector < 0.09 and epoch_count >= 10 and has_equal_lengths:
        patience = max(2, int(epoch_count * random.uniform(0.04, 0.2)))
        task = apply_early_stopping(task, patience, epoch_count * random.choice([1, 3, 20, 20]))
    elif selector < 0.13 and has_equal_lengths:
        task = divide_lengths(task, random.choice([1, *random.integers(2, 13, 2)], len(task.scores)))
    elif selector < 0.19 and epoch_count >= 10 and has_equal_lengths and np.isfinite(task.scores[:, 0]).any():
        task = replace(delay_onsets(task, random), miss_weight=_LATE_ONSET_MISS_WEIGHT)
    if len(set(task.max_epochs)) > 1:
        task = replace(task, miss_weight=_MIXED_LENGTHS_MISS_WEIGHT)

    order = random.permutation(len(task.scores))
    if task.is_ordered:
        order = np.sort(order[: max(20, int(len(order) * random.uniform(0.6, 1)))])
    elif random.uniform() < 0.25:
        finals = task.compute_final_bests()
        order = recorded.simulate_guided_search(order, finals, random.integers(5, 20), random.uniform(0.3, 0.8))
    task = task.select_runs(order)

    selector = random.uniform()
    if selector < 0.25:
        return task.drop_params()
    if selector < 0.35:
        return replace(task, params=task.params[:, random.uniform(size=task.params.shape[1]) < 0.5])
    if selector < 0.42:
        return replace(task, params=np.hstack((task.params, random.uniform(size=(len(order), random.integers(40))))))
    return task
