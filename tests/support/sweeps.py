"""Synthetic curves and training loops for the tests of the core."""

from itertools import zip_longest

import numpy as np

from cutoff.sweep.store import get_cached_store


def report_values(run, values, start=1):
    """Report until the run is stopped, and return the last decision."""
    for epoch, value in enumerate(values, start):
        if decision := run.report(epoch, value):
            break
    return decision


def find_stop_epoch(run, values):
    """Report `values`, and return the epoch at which `run` is stopped, or None."""
    decision = report_values(run, values)
    return decision.epoch if decision.stop else None


def make_rising_curve(asymptote, epoch_count=20, time_constant=3.0):
    """Return an exponential approach to `asymptote`. `time_constant` is in epochs."""
    return (asymptote * (1 - np.exp(-np.arange(1, epoch_count + 1) / time_constant))).tolist()


def make_random_curves(seed, run_count=12, epoch_count=20):
    rng = np.random.default_rng(seed)
    curves = np.array(
        [make_rising_curve(rng.uniform(0.3, 1), epoch_count, rng.uniform(1, 6)) for _ in range(run_count)]
    )
    curves += rng.normal(0, rng.choice([0, 0.003, 0.03]), curves.shape)
    return curves.round(rng.choice([2, 8]))


def train_round_robin(sweeps, curves, worker_count=1):
    """Simulate workers that each report one epoch in round-robin order, and return every (run index, decision)."""
    pending_curves = enumerate(curves)
    decisions = []

    def run_worker():
        for index, curve in pending_curves:
            with sweeps[index % len(sweeps)].run(str(index)) as run:
                for epoch, value in enumerate(curve, 1):
                    decisions.append((index, run.report(epoch, value)))
                    yield
                    if run.decision.stop:
                        break

    list(zip_longest(*(run_worker() for _ in range(worker_count))))
    return decisions


def add_leaders(sweep, run_count=8):
    """Add `run_count` finished runs of 20 epochs that reach about 0.9, and return `sweep`."""
    for index in range(run_count):
        sweep.add(f"good-{index}", range(1, 21), make_rising_curve(0.9 + index / 1000))
    return sweep


def clear_store_cache():
    """Make the next `Sweep` read its directory from the start, as a new process would."""
    get_cached_store.cache_clear()
