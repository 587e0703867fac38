"""Recorded curves played through the public API in each scenario. Each function returns every run's last decision.

After an intended change of decisions, `python -m support.scenarios` in `tests/` rewrites the golden file.
"""

import json
import warnings
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from cutoff import CutoffWarning, Run, Sweep

RECORDED_DIRECTORY = Path(__file__).parents[1] / "core" / "recorded"
GOLDEN_FILE = RECORDED_DIRECTORY.with_name("golden_decisions.json")


def load_task(name):
    """Return the curves in a seeded random order, their hyperparameters and the other stored arrays."""
    stored = dict(np.load(RECORDED_DIRECTORY / f"{name}.npz"))
    order = np.random.RandomState(0).permutation(len(stored["values"]))
    names = stored["param_names"].tolist() if "params" in stored else []
    params = [dict(zip(names, stored["params"][row].tolist(), strict=True)) if names else None for row in order]
    return stored["values"][order].astype(float), params, stored


def to_scores(values, stored):
    return np.nan_to_num(values if stored["mode"] == "max" else -values, nan=-1e300)


def play_curves(start_run, curves, worker_count=1, failure=None):
    """Train `curves` on workers that alternate after each epoch. `failure` is the (index, epoch) of an exception."""
    pending = enumerate(curves)
    decisions = [None] * len(curves)

    def run_worker():
        for index, curve in pending:
            run = start_run(index)
            for epoch, value in enumerate([] if run.decision else curve.tolist(), 1):
                if (index, epoch) == failure:
                    run.close(aborted=True)
                    break
                if run.report(epoch, value).stop:
                    break
                yield
            run.close()
            decisions[index] = run.decision

    list(zip_longest(*(run_worker() for _ in range(worker_count))))
    return decisions


def play_sweep(curves, stored, worker_count=1, failure=None, **options):
    sweep = Sweep(mode=str(stored["mode"]), **{"max_epochs": len(curves[0])} | options)
    return play_curves(lambda index: sweep.run(), curves, worker_count, failure)


def play_clean(name, run_count, worker_count, **options):
    values, _, stored = load_task(name)
    return play_sweep(values[:run_count], stored, worker_count, **options)


def play_guided(name):
    values, _, stored = load_task(name)
    peaks = to_scores(values, stored).max(axis=1)
    return play_sweep(values[(np.arange(len(values)) < 10) | (peaks >= np.median(peaks))][:60], stored)


def play_solo(name):
    values, _, stored = load_task(name)
    class_count = 10 if stored["mode"] == "max" else None
    options = {"mode": str(stored["mode"]), "max_epochs": values.shape[1], "n_classes": class_count}
    return play_curves(lambda index: Run(**options), values[:25])


def play_glitch(name):
    values, _, stored = load_task(name)
    best = np.nanmax(values) if stored["mode"] == "max" else np.nanmin(values)
    values[2, values.shape[1] // 5] = best + 5 * (best - np.nanmedian(values))
    return play_sweep(values[:40], stored)


def play_leader_fails(name):
    values, _, stored = load_task(name)
    epoch = 3 * values.shape[1] // 4
    leader = int(to_scores(values[:8, :epoch], stored).max(axis=1).argmax())
    return play_sweep(values[:8], stored, worker_count=8, failure=(leader, epoch))


def play_patience(name):
    values, _, stored = load_task(name)
    patience = max(3, values.shape[1] // 10)
    curves = []
    for curve in values[:40]:
        best = np.maximum.accumulate(to_scores(curve, stored))
        stalls = np.flatnonzero(best[patience:] == best[:-patience])
        curves.append(curve[: stalls[0] + patience + 1] if len(stalls) else curve)
    return play_sweep(curves, stored, max_epochs=20 * values.shape[1])


def play_mixed_lengths(name):
    values, _, stored = load_task(name)
    curves = [curve[: max(3, len(curve) // (1, 3, 10)[index % 3])] for index, curve in enumerate(values[:40])]
    sweep = Sweep(mode=str(stored["mode"]))
    return play_curves(lambda index: sweep.run(max_epochs=len(curves[index])), curves)


def play_repeats(name, worker_count):
    values, params, stored = load_task(name)
    _, repeats, epochs = values.shape
    sweep = Sweep(mode=str(stored["mode"]), max_epochs=epochs, repeats=repeats)
    curves = values[:30].reshape(-1, epochs)
    return play_curves(lambda at: sweep.run(params=params[at // repeats], repeat=at % repeats), curves, worker_count)


def play_early_stopped(name):
    values, params, stored = load_task(name)
    sweep = Sweep(mode=str(stored["mode"]), max_epochs=int(stored["max_epochs"]))
    return play_curves(lambda index: sweep.run(params=params[index]), [row[np.isfinite(row)] for row in values[:40]])


def list_cases():
    single_run_scenarios = {
        "sequential": partial(play_clean, run_count=100, worker_count=1),
        "parallel": partial(play_clean, run_count=100, worker_count=8),
        "small": partial(play_clean, run_count=25, worker_count=1),
        "array": partial(play_clean, run_count=50, worker_count=50),
        "options": partial(play_clean, run_count=25, worker_count=4, strictness="aggressive", patience=2, grace=3),
        "guided": play_guided,
        "solo": play_solo,
        "control": partial(play_clean, run_count=40, worker_count=1),
        "glitch": play_glitch,
        "leader_fails": play_leader_fails,
        "patience": play_patience,
        "mixed_lengths": play_mixed_lengths,
    }
    scenarios_by_pattern = {
        "*.npz": single_run_scenarios,
        "repeats/*.npz": {f"{count} workers": partial(play_repeats, worker_count=count) for count in (1, 7)},
        "early_stopped/*.npz": {"early_stopped": play_early_stopped},
    }
    cases = {}
    for pattern, scenarios in scenarios_by_pattern.items():
        for path in sorted(RECORDED_DIRECTORY.glob(pattern)):
            name = path.relative_to(RECORDED_DIRECTORY).with_suffix("").as_posix()
            cases |= {f"{name}: {scenario}": partial(play, name) for scenario, play in scenarios.items()}
    return cases


def record_case(play):
    """Return each run's last epoch, followed by the reason if the run was stopped."""
    with warnings.catch_warnings(action="ignore", category=CutoffWarning):
        return [f"{decision.epoch:g} {decision.reason or ''}".strip() for decision in play()]


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(record_case(play))}" for name, play in list_cases().items()]
    GOLDEN_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
