"""The simulation that the weights are fitted on must make the same decisions as `Sweep`."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from cutoff.rules.outpaced.network import load_network


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    with monkeypatch.context() as patch:
        patch.setattr("numba.core.config.DISABLE_JIT", True)  # Compilation takes longer than the simulation.
        importlib.import_module("fitting.compiled")
    return importlib.import_module


@pytest.mark.filterwarnings("ignore::cutoff.CutoffWarning")
def test_the_simulation_matches_the_decisions_of_a_sweep(import_benchmark):
    augmentation = import_benchmark("fitting.augmentation")
    compiled = import_benchmark("fitting.compiled")
    synthetic = import_benchmark("fitting.synthetic")
    savings = import_benchmark("savings")
    random = np.random.default_rng(0)
    matches = []
    for worker_count in (1, 1, 4, 24) * 6:
        sweep = augmentation.sample_scenario(synthetic.generate_task(random, 24), random)
        if (sweep.lengths < sweep.max_epochs).any():  # Another network judges runs that stop early.
            continue
        sweep.scores[3, sweep.scores.shape[1] // 2 :] = np.nan
        epochs_trained, _ = compiled.simulate_sweep(sweep, worker_count, load_network())
        matches.append(epochs_trained.tolist() == savings.train_with_cutoff(sweep, worker_count).tolist())
    assert sum(matches) >= len(matches) - 1  # Tied runs can differ.
