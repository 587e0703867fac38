"""Recorded sweeps, and the metrics of a stopping rule on them.

A data directory holds `<family>/<task>.npz` with `values` (runs x epochs, NaN from divergence on), `mode` and
`n_classes` (0 if none). A task may have `params` (runs x hyperparameters) with `param_names` and `param_levels`, each
run's own `lengths`, and `ordered` if its runs came from a live search. In a task with `max_epochs`, NaN instead
follows the end of a run that stopped early. The directory may hold `peers.json`, the metrics of many pruner settings
on the same sampled sweeps.
"""

import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cutoff.rules.outpaced.convergence import find_learning_rate
from cutoff.rules.outpaced.similarity import CATEGORY_CODE, MISSING_CODE

# The run count and the worker count of each scenario.
SCENARIOS = {"sequential": (100, 1), "parallel": (100, 8), "small": (25, 1), "array": (50, 50), "guided": (60, 1)}
SWEEP_COUNT = 240
REINFORCEMENT_LEARNING = "arlbench"  # Reported, but excluded from the mean.
_STARTUP_RUN_COUNT = 10


@dataclass(frozen=True)
class Task:
    """Runs with their `scores`, where higher is better. Each ends at its length, and was given its `max_epochs`."""

    scores: np.ndarray
    params: np.ndarray  # Runs x hyperparameters, in the rule's encoding.
    lengths: np.ndarray
    max_epochs: np.ndarray
    n_classes: int = 0
    is_ordered: bool = False
    miss_weight: float = 1.0  # In fitting, the factor on the cost of cutting the best run.
    learning_rates: np.ndarray | None = None

    def select_runs(self, indices: np.ndarray) -> Task:
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def drop_params(self) -> Task:
        return replace(self, params=self.params[:, :0], learning_rates=None)

    def compute_cumulative_bests(self) -> np.ndarray:
        is_valid = np.isfinite(self.scores) & (np.arange(self.scores.shape[1]) < self.lengths[:, None])
        return np.maximum.accumulate(np.where(is_valid, self.scores, -1e300), axis=1)

    def compute_final_bests(self) -> np.ndarray:
        return self.compute_cumulative_bests()[:, -1]

    def decode_params(self, run: int) -> dict[str, float | str]:
        """Return a run's hyperparameters as a user would pass them."""
        return {
            f"p{index:03}": str(value) if value < CATEGORY_CODE else value
            for index, value in enumerate(self.params[run].tolist())
            if value != MISSING_CODE
        }


def read_task(path: Path) -> Task:
    stored = dict(np.load(path))
    scores = stored["values"].astype(float) * (1 if stored["mode"] == "max" else -1)
    scores[np.logical_or.accumulate(~np.isfinite(scores), axis=1)] = np.nan
    params = stored.get("params", np.empty((len(scores), 0))).astype(float)
    categories = json.loads(str(stored.get("param_levels", "{}")))
    is_category = np.isin(stored.get("param_names", []), list(categories))
    params = np.nan_to_num(np.where(is_category, CATEGORY_CODE * (3 + params), params), nan=MISSING_CODE)
    lengths = stored.get("lengths", np.full(len(scores), scores.shape[1])).astype(int)
    max_epochs = lengths
    if "max_epochs" in stored:
        lengths = np.isfinite(scores).sum(axis=1).clip(1)
        max_epochs = np.full(len(scores), stored["max_epochs"])
    n_classes = int(stored.get("n_classes", 0)) if stored["mode"] == "max" else 0
    rates = [find_learning_rate(dict(zip(stored.get("param_names", []), row, strict=True))) for row in params.tolist()]
    learning_rates = np.array(rates) if all(rates) else None
    is_ordered = bool(stored.get("ordered", False))
    return Task(scores, params, lengths, max_epochs, n_classes, is_ordered, learning_rates=learning_rates)


def load_families(*directories: Path) -> dict[str, list[Task]]:
    families: dict[str, list[Task]] = {}
    for directory in directories:
        paths = sorted(directory.glob("*/*.npz"))
        if not paths:
            raise SystemExit(f"No <family>/<task>.npz in {directory}.")
        for path in paths:
            families.setdefault(path.parent.name, []).append(read_task(path))
    return families


def simulate_guided_search(
    order: np.ndarray, finals: np.ndarray, startup_count: int = _STARTUP_RUN_COUNT, quantile: float = 0.5
) -> np.ndarray:
    """After `startup_count` runs of `order`, keep those above a `quantile` of `finals`, as a Bayesian search would."""
    later = order[startup_count:]
    return np.r_[order[:startup_count], later[finals[later] >= np.quantile(finals, quantile)]]


def sample_sweeps(
    family: str, tasks: list[Task], scenario: str, count: int = SWEEP_COUNT, seed: int = 0
) -> Iterator[Task]:
    """Yield `count` sweeps of random runs. Seed 0 gives the sweeps that `peers.json` was measured on."""
    random = np.random.RandomState(zlib.crc32(family.encode()) ^ seed)
    all_finals = [task.compute_final_bests() for task in tasks]
    for task, finals in itertools.islice(itertools.cycle(zip(tasks, all_finals, strict=True)), count):
        order = random.permutation(len(task.scores))
        order = simulate_guided_search(order, finals) if scenario == "guided" else order
        yield task.select_runs(order[: SCENARIOS[scenario][0]])


def compute_metrics(sweep: Task, epochs_trained: np.ndarray) -> tuple[float, float, float]:
    """Return the fraction of epochs trained, the normalized regret, and 1 if the best score was kept, else 0."""
    bests = sweep.compute_cumulative_bests()
    best = bests[:, -1].max()
    shortfall = best - bests[np.arange(len(bests)), epochs_trained - 1].max()
    regret = shortfall / max(best - np.median(bests[:, -1]), shortfall, 1e-300)
    return epochs_trained.sum() / sweep.lengths.sum(), regret, float(shortfall == 0)


def evaluate_family(
    family: str, tasks: list[Task], scenario: str, trainer: Callable, count: int = SWEEP_COUNT, seed: int = 0
) -> np.ndarray:
    """Return the mean metrics of `trainer(sweep, worker_count)`, which returns the epochs that each run trained."""
    worker_count = SCENARIOS[scenario][1]
    sweeps = sample_sweeps(family, tasks, scenario, count, seed)
    return np.mean([compute_metrics(sweep, trainer(sweep, worker_count)) for sweep in sweeps], axis=0)


def average_families(by_family: dict[str, np.ndarray]) -> np.ndarray:
    return np.mean([metrics for family, metrics in by_family.items() if family != REINFORCEMENT_LEARNING], axis=0)


def load_pruner_metrics(directory: Path, scenario: str) -> list[dict[str, np.ndarray]]:
    """Return the metrics by family of each recorded pruner setting."""
    settings = json.loads((directory / "peers.json").read_text())[scenario]
    return [by_family for name, by_family in settings.items() if name.startswith("stop")]


def compute_frontier(all_metrics: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the regrets and computes on the lower convex hull. Mixing two settings gives the points between."""
    hull: list[tuple[float, float]] = []
    for x, y in sorted([(0.0, 1.0)] + [(regret, compute) for compute, regret, _ in all_metrics]):
        if hull and y >= hull[-1][1]:
            continue
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    return tuple(np.array(hull).T)


def compute_speedup(metrics: np.ndarray, pruner_metrics: list[np.ndarray]) -> float:
    """Return the compute that the best pruner setting needs for the same regret, divided by that in `metrics`."""
    return float(np.interp(metrics[1], *compute_frontier(pruner_metrics)) / metrics[0])
