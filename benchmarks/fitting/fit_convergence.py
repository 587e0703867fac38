"""Fit the network that judges runs which end by their own early stopping.

cd benchmarks
python -m fitting.record_searches early_stopped SEARCHES
python -m fitting.fit_convergence DATA SEARCHES

The peers of a traced run are cut at random, unless they set a record, so the data does not depend on the network.
"""

import heapq

import numpy as np
import torch
from recorded import Task

from cutoff.rules.outpaced import convergence
from cutoff.rules.outpaced.comparisons import CONVERGENCE_WEIGHTS_FILE
from cutoff.rules.outpaced.convergence import ConvergenceInputs, CurveProfile
from cutoff.rules.outpaced.network import Network
from cutoff.rules.outpaced.rungs import RUNGS_PER_DOUBLING
from fitting import early_stopped_sweeps
from fitting.costs import Dataset, merge_datasets
from fitting.training import TrainingConfig, fit_ensemble, write_weights

CONFIG = TrainingConfig(
    hidden_size=24, step_count=1200, cost_weights=(1.0, 3.0, 3.0, 0.3), weight_decay=5e-4, forecast_weight=0.5
)
# The network is fitted without the exemption of `can_catch_up`, so the two together are more careful than needed.
_WORTH_OFFSET = -0.75
_TRACED_RUN_COUNT = 4  # Beside the runs that set a record.
_MIN_LENGTH_FRACTION = 0.011  # No run is judged before this fraction of the longest complete run.


class SimulatedSweep:
    """A sweep in which each run trains `epoch_counts` epochs from its entry in `start_times`."""

    def __init__(self, sweep: Task, worker_count: int, random: np.random.Generator) -> None:
        self.sweep = sweep
        self.bests = sweep.compute_cumulative_bests()
        finals = self.bests[:, -1]
        self.finite_lengths = np.minimum(sweep.lengths, np.isfinite(sweep.scores).sum(axis=1))
        self.is_record = finals > np.r_[-np.inf, np.maximum.accumulate(finals)[:-1]]
        is_cut = ~self.is_record & (random.uniform(size=len(finals)) < random.uniform(0.3, 1))
        cut_epochs = np.ceil(sweep.lengths * random.uniform(0.1, 0.9, len(finals))).astype(int)
        self.epoch_counts = np.minimum(np.where(is_cut, cut_epochs, sweep.lengths), self.finite_lengths)
        self.is_complete = self.epoch_counts == sweep.lengths
        self.has_diverged = ~is_cut & (self.finite_lengths < sweep.lengths)
        self.stale_epochs = sweep.lengths - self.bests.argmax(axis=1) - 1
        self.start_times = np.zeros(len(finals), int)
        self.worker_count = worker_count
        idle_times = [0] * worker_count
        for run, epoch_count in enumerate(self.epoch_counts):
            self.start_times[run] = idle_times[0]
            heapq.heapreplace(idle_times, idle_times[0] + epoch_count)
        self._references: dict[int, convergence.Reference] = {}

    def create_profile(self, run: int, epoch: int) -> CurveProfile:
        rates = self.sweep.learning_rates
        scores = self.sweep.scores[run, :epoch].clip(-1e100, 1e100)
        return convergence.create_profile(np.arange(1.0, epoch + 1), scores, None if rates is None else rates[run])

    def get_reference(self, run: int) -> convergence.Reference:
        if run not in self._references:
            self._references[run] = convergence.create_reference(self.create_profile(run, self.epoch_counts[run]))
        return self._references[run]

    def build_inputs(self, run: int, epoch: int) -> ConvergenceInputs | None:
        """Return what the rule sees of `run` at `epoch`, or None where the network does not judge it."""
        elapsed = self.start_times[run] - self.start_times + epoch
        trained = np.minimum(elapsed, self.epoch_counts)
        has_ended = elapsed >= self.epoch_counts
        is_peer = (trained > 0) & ~(has_ended & self.has_diverged)
        is_peer[run if self.worker_count > 1 else slice(run, None)] = False
        is_complete = is_peer & has_ended & self.is_complete
        is_running = is_peer & ~has_ended
        stale_epochs = np.sort(self.stale_epochs[is_complete & (self.sweep.lengths < self.sweep.max_epochs)])
        if not len(stale_epochs) or epoch < _MIN_LENGTH_FRACTION * trained[is_complete].max():
            return None
        bests = self.bests[np.arange(len(trained)), trained.clip(1) - 1]
        leader = np.where(is_complete | is_running, bests, -np.inf).argmax()
        if self.bests[run, epoch - 1] >= bests[leader]:
            return None
        complete = np.flatnonzero(is_complete)
        ranking = complete[np.argsort(-bests[complete], kind="stable")][: convergence.REFERENCE_COUNT]
        is_leader_running = bool(is_running[leader])
        return ConvergenceInputs(
            run=self.create_profile(run, epoch),
            max_epochs=float(self.sweep.max_epochs[run]),
            patience=float(stale_epochs[len(stale_epochs) // 2]),
            leader=self.create_profile(leader, trained[leader]) if is_leader_running else self.get_reference(leader)[0],
            is_leader_running=is_leader_running,
            baseline_score=float(bests[leader]),
            references=list(map(self.get_reference, ranking)),
            peer_count=int(is_peer.sum()),
            running_count=int(is_running.sum()),
            complete_count=len(complete),
        )


def trace_run(simulation: SimulatedSweep, run: int, weight: float, random: np.random.Generator) -> Dataset | None:
    """Return the comparisons of a run, and the effects of a cut at each."""
    sweep = simulation.sweep
    length = simulation.finite_lengths[run]
    finals = simulation.bests[:, -1]
    best_of_others = np.delete(finals, run).max()
    spread = max(finals.max() - np.median(finals), 1e-300)
    exponents = np.arange(random.uniform(-1, 0), RUNGS_PER_DOUBLING * np.log2(max(1, length))) / RUNGS_PER_DOUBLING
    rows = []
    for epoch in np.unique(np.ceil(2**exponents)).astype(int).tolist():
        if epoch < length and (inputs := simulation.build_inputs(run, epoch)):
            best = inputs.run.best
            shortfall = max(0.0, finals[run] - max(best, best_of_others))
            gain = (finals[run] - best) / (inputs.baseline_score - best)
            compute = (epoch - length) / sweep.lengths.sum()
            effects = compute, shortfall / max(spread, shortfall), shortfall > 0, gain > 1
            rows.append((convergence.compute_convergence_features(inputs, 0.0), effects, min(gain, 10.0)))
    if not rows:
        return None
    features, effects, gains = (np.array(column, np.float32) for column in zip(*rows, strict=True))
    return Dataset(features, effects, gains, np.array([0, len(rows)]), np.array([weight]))


def collect_dataset(searches: list, families: list, sweep_count: int, random: np.random.Generator) -> Dataset:
    traces = []
    for _ in range(sweep_count):
        task = early_stopped_sweeps.sample_task(searches, families, random)
        simulation = SimulatedSweep(*early_stopped_sweeps.sample_sweep(task, random), random)
        others = random.permutation(np.flatnonzero(~simulation.is_record))
        weights = dict.fromkeys(np.flatnonzero(simulation.is_record), 1.0)
        weights |= dict.fromkeys(others[:_TRACED_RUN_COUNT], max(1.0, len(others) / _TRACED_RUN_COUNT))
        traces += filter(None, (trace_run(simulation, run, weight, random) for run, weight in weights.items()))
    dataset = merge_datasets(traces, [1.0] * len(traces))
    return dataset._replace(weights=dataset.weights * len(traces) / sweep_count)  # The cost is per sweep.


def fit_network(dataset: Dataset) -> Network:
    network = fit_ensemble(dataset, CONFIG)
    return network._replace(bias=network.bias + _WORTH_OFFSET)


def main() -> None:
    torch.set_num_threads(1)
    searches, families, sweep_count = early_stopped_sweeps.load_fitting_inputs(__doc__, default_sweep_count=16_000)
    dataset = collect_dataset(searches, families, sweep_count, np.random.default_rng(0))
    write_weights(fit_network(dataset), convergence.CONVERGENCE_FEATURE_NAMES, CONVERGENCE_WEIGHTS_FILE)


if __name__ == "__main__":
    main()
