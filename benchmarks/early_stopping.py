"""Measure a default `cutoff.Sweep` beside the user's own early stopping: its compute, regret and reported savings.

python benchmarks/early_stopping.py SEARCHES

SEARCHES is a directory of `<task>.npz`, as `fitting.record_searches early_stopped` writes it.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import recorded
from fitting.augmentation import apply_early_stopping
from recorded import Task
from savings import train_round_robin

import cutoff

RUN_COUNTS = (4, 12, 40)
# The sign of the learning rate in the sort key, the worker count, and whether `params` are passed.
SCENARIOS = {
    "Random order": (0, 1, True),
    "Descending rates": (-1, 1, True),
    "Ascending rates": (1, 1, True),
    "Random order, no params": (0, 1, False),
    "Descending rates, no params": (-1, 1, False),
    "Random order, 4 workers": (0, 4, True),
    "Descending rates, 4 workers": (-1, 4, True),
    "All at once": (0, max(RUN_COUNTS), True),
}


def train_sweep(task: Task, worker_count: int) -> tuple[cutoff.Sweep, np.ndarray]:
    """Return a sweep of all runs of `task`, and the epochs that each trained."""
    sweep = cutoff.Sweep(mode="max")

    def start_run(index: int) -> cutoff.Run:
        rate = {} if task.learning_rates is None else {"learning_rate": task.learning_rates[index]}
        return sweep.run(params=task.decode_params(index) | rate, max_epochs=task.max_epochs[index])

    return sweep, train_round_robin(task, start_run, worker_count)


def sample_patience(max_epochs: float, random: np.random.Generator) -> int:
    return int(random.choice([5, 10, 20] if max_epochs <= 300 else [10, 20, 50]))


def compare_savings(reported: float, actual: float) -> tuple[float, float]:
    """Return the reported fraction of the actual savings, at most 1, and 1 if they are overstated, else 0."""
    return min(1.0, reported / actual) if actual else np.nan, float(reported > actual)


def evaluate_scenario(tasks: list[Task], scenario: str, draw_count: int, random: np.random.Generator) -> np.ndarray:
    """Return the mean compute, regret, kept fraction, reported fraction of savings and rate of overstating them."""
    rate_sign, worker_count, has_params = SCENARIOS[scenario]
    rows = []
    for task, run_count, _ in itertools.product(tasks, RUN_COUNTS, range(draw_count)):
        runs = task.select_runs(random.permutation(len(task.scores))[:run_count])
        runs = runs.select_runs(np.argsort(rate_sign * runs.learning_rates, kind="stable"))
        runs = apply_early_stopping(runs, sample_patience(runs.max_epochs[0], random), runs.max_epochs[0])
        sweep, epochs_trained = train_sweep(runs if has_params else runs.drop_params(), worker_count)
        savings = compare_savings(sweep.epochs_saved, (runs.lengths - epochs_trained).sum())
        rows.append((*recorded.compute_metrics(runs, epochs_trained), *savings))
    return np.nanmean(rows, axis=0)


def parse_arguments(description: str, default_draw_count: int) -> tuple[list[Path], int]:
    """Return the files of the searches, and the number of sweeps to draw from each."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("searches", type=Path, help="directory of <task>.npz")
    parser.add_argument("--draws", type=int, default=default_draw_count, help="sweeps for each task and setting")
    arguments = parser.parse_args()
    return sorted(arguments.searches.glob("*.npz")), arguments.draws


def print_header(subject: str) -> None:
    print(f"| {subject} | Compute | Regret | Kept | Savings reported | Overstated |\n|---|--:|--:|--:|--:|--:|")


def print_row(title: str, metrics: np.ndarray) -> None:
    print("| {} | {:.3f} | {:.4f} | {:.3f} | {:.0%} | {:.1%} |".format(title, *metrics), flush=True)


def main() -> None:
    paths, draw_count = parse_arguments(__doc__, default_draw_count=2)
    warnings.simplefilter("ignore", cutoff.CutoffWarning)
    tasks = list(map(recorded.read_task, paths))
    print_header("Sweeps")
    for seed, scenario in enumerate(SCENARIOS):
        print_row(scenario, evaluate_scenario(tasks, scenario, draw_count, np.random.default_rng(seed)))


if __name__ == "__main__":
    main()
