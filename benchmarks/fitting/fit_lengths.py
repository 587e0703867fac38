"""Fit the network that gives a lower bound of the epochs saved beside the user's own early stopping.

cd benchmarks
python -m fitting.fit_lengths DATA SEARCHES

Run it after `fit_convergence`, whose cuts it is fitted to.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from early_stopping import train_sweep
from recorded import Task

import cutoff
from cutoff.curve import History
from cutoff.record import RunRecord
from cutoff.rules.outpaced.network import Network
from cutoff.sweep.length_forecast import LENGTH_WEIGHTS_FILE, LengthFeatures, LengthForecaster, has_ended_early
from fitting import early_stopped_sweeps
from fitting.training import export_network, write_weights

_QUANTILE = 0.012  # Of the true savings of a sweep.
_HIDDEN_SIZE = 12
_STEP_COUNT = 1500
_WEIGHT_DECAY = 3e-4


class StoppedRuns(NamedTuple):
    """One row for each stopped run of a sweep."""

    features: np.ndarray
    epochs_trained: np.ndarray
    remaining_patience: np.ndarray
    max_remaining: np.ndarray
    remaining: np.ndarray


def create_record(task: Task, index: int, epoch_count: int) -> RunRecord:
    reports = [(epoch, score, 0.0) for epoch, score in enumerate(task.scores[index, :epoch_count].tolist(), 1)]
    params = {} if task.learning_rates is None else {"learning_rate": task.learning_rates[index]}
    return RunRecord(name=str(index), history=History(1.0, reports), max_epochs=task.max_epochs[index], params=params)


def collect_stopped_runs(task: Task, worker_count: int, random: np.random.Generator) -> StoppedRuns | None:
    _, epochs_trained = train_sweep(task, worker_count)
    records = [create_record(task, index, count) for index, count in enumerate(epochs_trained)]
    is_finite = np.array([np.isfinite(record.history.scores[-1]) for record in records])
    stopped = np.flatnonzero(is_finite & (epochs_trained < task.lengths))
    finished = [records[index] for index in np.flatnonzero(is_finite & (epochs_trained == task.lengths))]
    early = list(filter(has_ended_early, finished))
    if not len(stopped) or not early:
        return None
    if random.uniform() < 0.15:  # An adapter has recorded the early stopper, but no run has ended by it yet.
        finished = [record for record in finished if record not in early]
        for record in records:
            record.early_stopping_patience = len(early[0].history) - np.argmax(early[0].history.scores) - 1.0
    forecaster = LengthForecaster(finished, [records[index] for index in stopped])
    return StoppedRuns(
        features=np.array([forecaster.compute_features(records[index]) for index in stopped]),
        epochs_trained=epochs_trained[stopped],
        remaining_patience=np.array([forecaster.compute_remaining_patience(records[index]) for index in stopped]),
        max_remaining=np.array([forecaster.get_max_remaining_epochs(records[index]) for index in stopped]),
        remaining=(task.lengths - epochs_trained)[stopped],
    )


def sample_sweep(task: Task, random: np.random.Generator) -> tuple[Task, int]:
    """Return the runs of a sweep and its worker count. A few sweeps have no early stopper, but some shorter runs."""
    if random.uniform() > 0.15 or len(set(task.lengths)) > 1:
        return early_stopped_sweeps.sample_sweep(task, random)
    task = task.select_runs(random.permutation(len(task.scores))[: random.integers(6, 30)])
    fractions = np.where(random.uniform(size=len(task.scores)) < 0.15, random.uniform(size=len(task.scores)), 1.0)
    return replace(task, lengths=np.ceil(fractions * task.lengths).astype(int)), 1


def collect_sweeps(searches: list, families: list, sweep_count: int, random: np.random.Generator) -> list[StoppedRuns]:
    tasks = (early_stopped_sweeps.sample_task(searches, families, random) for _ in range(sweep_count))
    return list(filter(None, (collect_stopped_runs(*sample_sweep(task, random), random) for task in tasks)))


def fit_network(sweeps: list[StoppedRuns]) -> Network:
    """Minimize the quantile loss of each sweep's total, plus a smaller error of each run's own forecast."""
    torch.manual_seed(0)
    runs = StoppedRuns(*(torch.tensor(np.concatenate(column)).float() for column in zip(*sweeps, strict=True)))
    sweep_indices = torch.repeat_interleave(torch.tensor([len(sweep.remaining) for sweep in sweeps]))
    mean = runs.features.mean(dim=0)
    scale = 1 / (runs.features.std(dim=0) + 0.05)
    features = (runs.features - mean) * scale
    expected_log_ratios = ((runs.remaining - runs.remaining_patience).clamp(min=1) / runs.epochs_trained).log()
    hidden = torch.nn.Linear(len(mean), _HIDDEN_SIZE)
    head = torch.nn.Linear(len(mean) + _HIDDEN_SIZE, 1)
    optimizer = torch.optim.Adam([*hidden.parameters(), *head.parameters()])

    def sum_by_sweep(values: torch.Tensor) -> torch.Tensor:
        return torch.zeros(len(sweeps)).index_add(0, sweep_indices, values)

    for step in range(_STEP_COUNT):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / _STEP_COUNT)
        log_ratios = head(torch.cat((features, torch.tanh(hidden(features))), dim=1))[:, 0]
        forecasts = torch.minimum(runs.remaining_patience + runs.epochs_trained * log_ratios.exp(), runs.max_remaining)
        errors = sum_by_sweep(forecasts).log1p() - sum_by_sweep(runs.remaining).log1p()
        loss = torch.maximum(errors * (1 / _QUANTILE - 1), -errors).mean()
        loss = loss + 0.05 * (log_ratios - expected_log_ratios).abs().mean()
        loss = loss + _WEIGHT_DECAY * (hidden.weight.square().sum() + head.weight.square().sum()) / _QUANTILE
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return export_network(hidden, head, mean.double().numpy(), scale.double().numpy())


def main() -> None:
    warnings.simplefilter("ignore", cutoff.CutoffWarning)
    torch.set_num_threads(1)
    searches, families, sweep_count = early_stopped_sweeps.load_fitting_inputs(__doc__, default_sweep_count=3000)
    sweeps = collect_sweeps(searches, families, sweep_count, np.random.default_rng(0))
    write_weights(fit_network(sweeps), LengthFeatures._fields, LENGTH_WEIGHTS_FILE)


if __name__ == "__main__":
    main()
