"""Sample sweeps whose runs end by their own early stopping, from recorded and synthetic tasks."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import recorded
from recorded import Task, load_families

from fitting import augmentation, synthetic

RUN_COUNTS = (3, 4, 4, 6, 8, 12, 12, 20, 40, 40, 80)
WORKER_COUNTS = (1, 1, 1, 1, 1, 1, 2, 4, 8, 80)
# The probability of each source of tasks.
SOURCE_WEIGHTS = {"searches": 0.6, "public": 0.28, "synthetic": 0.12}


def load_searches(directory: Path) -> list[list[Task]]:
    """Return the tasks of `record_searches`, grouped by their seed."""
    groups: dict[str, list[Task]] = {}
    for path in sorted(directory.glob("*.npz")):
        groups.setdefault(path.name.partition("-")[0], []).append(recorded.read_task(path))
    return list(groups.values())


def sample_task(searches: list[list[Task]], families: list[list[Task]], random: np.random.Generator) -> Task:
    source = random.choice(list(SOURCE_WEIGHTS), p=list(SOURCE_WEIGHTS.values()))
    if source == "synthetic":
        return synthetic.generate_task(random, 100)
    groups = searches if source == "searches" else families
    tasks = groups[random.integers(len(groups))]
    return tasks[random.integers(len(tasks))]


def downsample_reports(task: Task, stride: int) -> Task:
    scores = task.scores[:, stride - 1 :: stride]
    return replace(task, scores=scores, lengths=(task.lengths // stride).clip(1), max_epochs=task.max_epochs // stride)


def rescale_speeds(task: Task, random: np.random.Generator) -> Task:
    """Speed up or slow down each run as another learning rate would, so that slow runs win more often."""
    ranks = task.compute_final_bests().argsort().argsort() / len(task.scores)
    log_speeds = random.uniform(0.3, 1.2) * random.uniform(-1, 1, len(ranks)) - random.uniform(0, 1.5) * (ranks - 0.5)
    speeds = np.exp(log_speeds - (0.7 if task.lengths.max() <= 200 else 0.0))
    lengths = (task.lengths / speeds).astype(int).clip(2)
    scores = np.full((len(speeds), lengths.max()), np.nan)
    for run, (speed, length) in enumerate(zip(speeds, lengths, strict=True)):
        curve = task.scores[run, : task.lengths[run]]
        start = max(0.0, 1 - speed)  # A slower run also starts at the first recorded score.
        scores[run, :length] = np.interp(start + speed * np.arange(1, length + 1), np.arange(1, len(curve) + 1), curve)
    return replace(
        task,
        scores=scores,
        lengths=lengths,
        max_epochs=np.full(len(speeds), max(lengths.max(), task.max_epochs.max())),
        learning_rates=None if task.learning_rates is None else task.learning_rates * speeds,
    )


def sample_early_stopping(task: Task, random: np.random.Generator) -> Task:
    """Return `task` under a random early stopper, and a `max_epochs` that may be far too large."""
    if np.median(task.lengths) > 80 and random.uniform() < 0.2:
        task = downsample_reports(task, random.choice([2, 5]))
    epoch_count = task.scores.shape[1]
    if random.uniform() < 0.4:
        task = rescale_speeds(task, random)
    max_epochs = int(task.max_epochs.max() * random.choice([1, 1, 1, 3, 20]))
    if random.uniform() < 0.04:  # The loop is shorter than `max_epochs`.
        lengths = np.minimum(task.lengths, random.integers(5, 200))
        return replace(task, lengths=lengths, max_epochs=np.full(len(lengths), 20 * epoch_count))
    patience = max(2, int(min(epoch_count, 300) * np.exp(random.uniform(np.log(0.03), np.log(0.2)))))
    min_delta = 0.0
    if random.uniform() < 0.15:
        finals = task.compute_final_bests()
        min_delta = min(1e100, finals.max() - np.median(finals)) * np.exp(random.uniform(np.log(1e-3), np.log(0.1)))
    return augmentation.apply_early_stopping(task, min(patience, task.scores.shape[1] - 1), max_epochs, min_delta)


def sample_sweep(task: Task, random: np.random.Generator) -> tuple[Task, int]:
    """Return the runs of a sweep in a random, guided, ascending or descending order, and its worker count."""
    task = task.select_runs(random.permutation(len(task.scores))[:200])
    order = np.arange(len(task.scores))
    if random.uniform() < 0.15:
        order = recorded.simulate_guided_search(order, task.compute_final_bests(), random.integers(2, 10))
    sweep = sample_early_stopping(task.select_runs(order[: random.choice(RUN_COUNTS)]), random)
    if sweep.learning_rates is not None and random.uniform() < 0.5:
        sweep = sweep.select_runs(np.argsort(random.choice([-1, -1, 1]) * sweep.learning_rates, kind="stable"))
    if random.uniform() < 0.35:
        sweep = sweep.drop_params()
    return sweep, int(random.choice(WORKER_COUNTS))


def load_fitting_inputs(description: str, default_sweep_count: int) -> tuple[list, list, int]:
    """Return the searches, the families and the number of sweeps that a fitting script's command line names."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="directory of <family>/<task>.npz")
    parser.add_argument("searches", type=Path, help="the output directory of record_searches.py")
    parser.add_argument("--sweeps", type=int, default=default_sweep_count, help="sweeps to simulate")
    arguments = parser.parse_args()
    return load_searches(arguments.searches), list(load_families(arguments.data).values()), arguments.sweeps
