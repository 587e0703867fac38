"""Measure a default `cutoff.Sweep` on searches over folds or seeds.

python benchmarks/repeats.py SEARCHES

SEARCHES is a directory of `<task>.npz`, as `fitting.record_searches repeats` writes it.
"""

import itertools
import warnings

import numpy as np
from early_stopping import compare_savings, parse_arguments, print_header, print_row
from fitting.augmentation import apply_early_stopping
from recorded import Task

import cutoff

CONFIGURATION_COUNT = 40


def train_search(runs: Task, params: list[dict], repeat_count: int) -> tuple[cutoff.Sweep, int]:
    """Train all repeats of one configuration before the next. Return the sweep and the epochs trained."""
    sweep = cutoff.Sweep(mode="max", max_epochs=runs.max_epochs[0], repeats=repeat_count)
    epoch_count = 0
    for index, (scores, length) in enumerate(zip(runs.scores.tolist(), runs.lengths, strict=True)):
        configuration, repeat = divmod(index, repeat_count)
        with sweep.run(str(configuration), params=params[configuration], repeat=repeat) as run:
            for epoch, score in enumerate(scores[:length], 1):
                if run.decision:
                    break
                run.report(epoch, score)
                epoch_count += 1
    return sweep, epoch_count


def evaluate_search(stored: dict, has_early_stopping: bool, random: np.random.Generator) -> tuple[float, ...]:
    """Return compute, regret, 1 if the best configuration won, and the results of `compare_savings`."""
    rows = random.permutation(len(stored["values"]))[:CONFIGURATION_COUNT]
    _, repeat_count, epoch_count = stored["values"].shape
    scores = stored["values"][rows].reshape(-1, epoch_count).astype(float) * (1 if stored["mode"] == "max" else -1)
    lengths = np.full(len(scores), epoch_count)
    runs = Task(scores, np.empty((len(scores), 0)), lengths, lengths)
    if has_early_stopping:
        runs = apply_early_stopping(runs, max(3, epoch_count // 10), 10 * epoch_count)
    names = stored["param_names"].tolist()
    params = [dict(zip(names, row, strict=True)) for row in stored["params"][rows].tolist()]
    sweep, epochs_trained = train_search(runs, params, repeat_count)
    means = runs.compute_final_bests().reshape(-1, repeat_count).mean(axis=1)
    shortfall = means.max() - means[int(sweep.best.name)]
    regret = shortfall / max(means.max() - np.median(means), shortfall, 1e-300)
    savings = compare_savings(sweep.epochs_saved, runs.lengths.sum() - epochs_trained)
    return epochs_trained / runs.lengths.sum(), regret, float(shortfall == 0), *savings


def main() -> None:
    paths, draw_count = parse_arguments(__doc__, default_draw_count=4)
    warnings.simplefilter("ignore", cutoff.CutoffWarning)
    searches = [dict(np.load(path)) for path in paths]
    print_header("Repeats")
    for title, has_early_stopping in {"Of a fixed length": False, "With early stopping": True}.items():
        random = np.random.default_rng(0)
        draws = itertools.product(searches, range(draw_count))
        metrics = np.nanmean([evaluate_search(stored, has_early_stopping, random) for stored, _ in draws], axis=0)
        print_row(title, metrics)


if __name__ == "__main__":
    main()
