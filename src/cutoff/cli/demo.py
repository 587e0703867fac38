"""`cutoff demo`: a cross-validated LVQ search on scikit-learn's digits, trained with and without stopping."""

import json
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutoff.cli import terminal
from cutoff.cli.terminal import create_text
from cutoff.errors import ParameterError
from cutoff.extras import require_extra
from cutoff.record import RunSummary
from cutoff.report.plot import plot
from cutoff.report.text import format_duration
from cutoff.sweep import Sweep
from cutoff.validation import validate_integer

with require_extra("lvq"):
    from sklearn.datasets import load_digits
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import StratifiedKFold

    from cutoff.lvq import GMLVQ

_MAX_FOLDS = 20


@dataclass
class _Search:
    """The results of one search, and its CPU time."""

    sweep: Sweep
    seconds: float = 0.0

    @property
    def best(self) -> RunSummary:
        return self.sweep.ranking[0]

    def to_dict(self) -> dict[str, Any]:
        return {
            "epochs": int(self.sweep.epochs_trained),
            "seconds": self.seconds,
            "best_accuracy": self.best.best_value,
            "winner": self.best.name,
            "best_params": self.best.params,
        }

    def format_row(self, label: str) -> list[str]:
        epochs = f"{self.sweep.epochs_trained:,.0f}"
        return [label, epochs, format_duration(self.seconds), f"{self.best.best_value or 0:.4f}", self.best.name]


def run_command(options: Namespace) -> None:
    validate_integer("seed", options.seed, minimum=0)
    if not 2 <= options.folds <= _MAX_FOLDS:
        raise ParameterError(f"--folds must be from 2 to {_MAX_FOLDS}, got {options.folds}.", "folds")
    # Some configurations are expected to diverge.
    with terminal.show_progress() as update, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        baseline, pruned = _run_searches(options, update)
        plot(pruned.sweep, options.plot)
    if options.json:
        content = {"without_cutoff": baseline.to_dict(), "with_cutoff": pruned.to_dict(), "plot": str(options.plot)}
        print(json.dumps(content))
    else:
        _print_comparison(baseline, pruned, options)


def _run_searches(options: Namespace, update_progress: Callable[[str, float, float | None], None]) -> list[_Search]:
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    splits = list(StratifiedKFold(options.folds, shuffle=True, random_state=options.seed).split(images, labels))
    rng = np.random.default_rng(options.seed)
    configurations = [_sample_params(rng) for _ in range(options.runs)]

    def fit_fold(params: dict[str, Any], fold: int, epochs: int, report: Callable[[int, float], object]) -> None:
        training, validation = splits[fold]
        model = _build_model(params, epochs, options.seed, report)
        model.fit(images[training], labels[training], images[validation], labels[validation])

    update_progress("Compiling the solver (first time only)", 0, None)
    for params in configurations:
        fit_fold(params, fold=0, epochs=1, report=lambda epoch, accuracy: False)

    sweep_options = {"monitor": "val_accuracy", "max_epochs": options.epochs, "repeats": options.folds}
    baseline = _Search(Sweep(**sweep_options))
    pruned = _Search(Sweep(**sweep_options))
    # The searches alternate, so that other load on the machine affects both equally.
    for index, params in enumerate(configurations):
        update_progress("Training both searches", index, options.runs)
        name = f"configuration {index + 1}"
        start_time = time.process_time()
        for fold in range(options.folds):
            curve: dict[int, float] = {}
            fit_fold(params, fold, options.epochs, curve.__setitem__)
            baseline.sweep.add(name, curve.keys(), curve.values(), params=params, repeat=fold)
        baseline.seconds += time.process_time() - start_time
        start_time = time.process_time()
        for fold in range(options.folds):
            with pruned.sweep.run(name, params=params, repeat=fold) as run:
                if not run.decision:
                    fit_fold(params, fold, options.epochs, run.report)
        pruned.seconds += time.process_time() - start_time
    return [baseline, pruned]


def _sample_params(rng: np.random.Generator) -> dict[str, Any]:
    """Sample from wide ranges, as in a first search."""

    def sample_log_uniform(min_exponent: float, max_exponent: float) -> float:
        return float(f"{10 ** rng.uniform(min_exponent, max_exponent):.2g}")

    return {
        "prototype_step": sample_log_uniform(-4, 0),
        "matrix_step": sample_log_uniform(-5, -1),
        "beta": sample_log_uniform(0, 1),
        "rank": int(rng.choice([4, 8, 16, 32])),
        "prototypes": int(rng.integers(1, 5)),
    }


def _build_model(params: dict[str, Any], epochs: int, seed: int, report: Callable[[int, float], object]) -> GMLVQ:
    """Return a model that trains for `epochs`, or until `report(epoch, accuracy)` returns a true value."""

    def on_epoch_end(state: dict[str, Any]) -> bool:
        return state["nit"] != "Initial" and bool(report(state["nit"], state["val_accuracy"]))

    step_sizes = [params["prototype_step"], params["matrix_step"]]
    return GMLVQ(
        prototype_n_per_class=params["prototypes"],
        relevance_n_components=params["rank"],
        relevance_init="random",
        activation_params={"beta": params["beta"]},
        solver_params={"max_runs": epochs, "step_size": step_sizes, "callback": on_epoch_end},
        random_state=seed,
    )


def _print_comparison(baseline: _Search, pruned: _Search, options: Namespace) -> None:
    console = terminal.create_console()
    title = (
        f"{options.runs} random GMLVQ configurations on scikit-learn's digits, "
        f"each on {options.folds} folds of up to {options.epochs} epochs"
    )
    headings = ["", "epochs", "CPU time", "mean accuracy", "winner"]
    rows = [baseline.format_row("without cutoff"), pruned.format_row("with cutoff")]
    saved_fraction = 1 - pruned.sweep.epochs_trained / baseline.sweep.epochs_trained
    rows.append(["saved", f"{saved_fraction:.0%}", f"{1 - pruned.seconds / baseline.seconds:.0%}", "", ""])
    if baseline.best.name == pruned.best.name:
        verdict = "Both searches chose the same winner"
    else:
        regret = (baseline.best.best_value or 0) - (pruned.best.best_value or 0)
        verdict = f"The best configuration was cut, which cost {regret:.4f} in accuracy. The winner"
    best_params = ", ".join(f"{key}={value}" for key, value in pruned.best.params.items())
    console.print(create_text(title, "bold"), end="\n\n")
    console.print(terminal.build_table(headings, rows, numeric_columns=range(1, 4), max_width=console.width))
    console.print()
    console.print(create_text(f"{verdict}: {best_params}", "bold"))
    console.print(create_text(f"Both were trained just now; compiling is in neither time. Wrote {options.plot}."))
