"""Measure the compute and regret of a default `cutoff.Sweep` on recorded sweeps, and compare them with pruners.

python benchmarks/savings.py DATA --plot docs/img/savings.png
python benchmarks/savings.py DATA --optuna 40
python benchmarks/savings.py DATA --alone
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import recorded
from matplotlib.figure import Figure
from optuna import pruners
from recorded import Task, average_families

import cutoff
from cutoff.rules import STRICTNESS

# Optuna's defaults, then the kinds of setting that do best on these sweeps. Each factory takes the horizon.
PRUNERS = {
    "Median": lambda epochs: pruners.MedianPruner(),
    "SuccessiveHalving": lambda epochs: pruners.SuccessiveHalvingPruner(),
    "Hyperband": lambda epochs: pruners.HyperbandPruner(max_resource=epochs),
    "SuccessiveHalving, from 10%, by 2": lambda epochs: pruners.SuccessiveHalvingPruner(max(1, epochs // 10), 2),
    "SuccessiveHalving, from 20%, by 3": lambda epochs: pruners.SuccessiveHalvingPruner(max(1, epochs // 5), 3),
    "SuccessiveHalving, from 30%, by 2": lambda epochs: pruners.SuccessiveHalvingPruner(max(1, epochs * 3 // 10), 2),
}


class OptunaRun:
    """Adapts a real Optuna trial to the interface of `cutoff.Run`."""

    def __init__(self, study: optuna.Study) -> None:
        self.study = study
        self.trial = study.ask()

    def report(self, epoch: int, value: float) -> cutoff.Decision:
        self.trial.report(value, epoch)
        self.decision = cutoff.Decision(value != value or self.trial.should_prune(), epoch, value)
        return self.decision

    def close(self) -> None:
        if self.decision.stop:
            self.study.tell(self.trial, state=optuna.trial.TrialState.PRUNED)
        else:
            self.study.tell(self.trial, self.decision.value)


def train_round_robin(sweep: Task, start_run: Callable, worker_count: int) -> np.ndarray:
    """Return the epochs that each run trained, when the workers report one epoch each in round-robin order."""
    epochs_trained = np.zeros(len(sweep.scores), int)
    pending_indices = iter(range(len(epochs_trained)))

    def run_worker() -> Iterator[None]:
        for index in pending_indices:
            run = start_run(index)
            for epoch, value in enumerate(sweep.scores[index, : sweep.lengths[index]].tolist(), 1):
                epochs_trained[index] = epoch
                has_ended = run.report(epoch, value).stop or epoch == sweep.lengths[index]
                if has_ended:
                    run.close()
                yield
                if has_ended:
                    break

    for _ in itertools.zip_longest(*(run_worker() for _ in range(worker_count))):
        pass
    return epochs_trained


def train_with_cutoff(sweep: Task, worker_count: int, strictness: str = "balanced") -> np.ndarray:
    live_sweep = cutoff.Sweep(mode="max", strictness=strictness)

    def start_run(index: int) -> cutoff.Run:
        return live_sweep.run(params=sweep.decode_params(index), max_epochs=sweep.max_epochs[index])

    return train_round_robin(sweep, start_run, worker_count)


def train_without_params(sweep: Task, worker_count: int) -> np.ndarray:
    return train_with_cutoff(sweep.drop_params(), worker_count)


def train_with_optuna(sweep: Task, worker_count: int, create_pruner: Callable) -> np.ndarray:
    study = optuna.create_study(study_name="sweep", direction="maximize", pruner=create_pruner(sweep.scores.shape[1]))
    return train_round_robin(sweep, lambda _: OptunaRun(study), worker_count)


def train_standalone_runs(sweep: Task, worker_count: int, create_rule: Callable) -> np.ndarray:
    options = {"max_epochs": sweep.scores.shape[1], "n_classes": sweep.n_classes}
    return train_round_robin(sweep, lambda _: cutoff.Run(create_rule(sweep.n_classes), **options), worker_count)


def evaluate_trainer(
    families: dict, scenario: str, trainer: Callable, count: int = recorded.SWEEP_COUNT
) -> dict[str, np.ndarray]:
    return {name: recorded.evaluate_family(name, tasks, scenario, trainer, count) for name, tasks in families.items()}


def print_row(title: str, metrics: np.ndarray, pruner_metrics: list[np.ndarray] | None = None) -> None:
    speedup = f" {recorded.compute_speedup(metrics, pruner_metrics):.2f} |" if pruner_metrics else ""
    print(f"| {title} | {metrics[0]:.3f} | {metrics[1]:.4f} | {metrics[2]:.3f} |{speedup}", flush=True)


def compare_standalone_rules(families: dict) -> None:
    """Evaluate the rules that read no peers, on small sweeps of the accuracy tasks."""
    families = {family: [task for task in tasks if task.n_classes] for family, tasks in families.items()}
    families = {family: tasks for family, tasks in families.items() if tasks}
    print("| Rule | Compute | Regret | Kept |\n|---|--:|--:|--:|")
    for title, create_rule in {"The default": lambda n_classes: None, "ACT to the letter": cutoff.ACT}.items():
        trainer = partial(train_standalone_runs, create_rule=create_rule)
        print_row(title, average_families(evaluate_trainer(families, "small", trainer)))


def compare_with_optuna(families: dict, count: int) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    families = {family: tasks for family, tasks in families.items() if family != recorded.REINFORCEMENT_LEARNING}
    trainers = {f"Optuna {name}": partial(train_with_optuna, create_pruner=each) for name, each in PRUNERS.items()}
    print("| Stopper | Compute | Regret | Kept |\n|---|--:|--:|--:|")
    for title, trainer in ({"cutoff": train_with_cutoff} | trainers).items():
        print_row(title, average_families(evaluate_trainer(families, "sequential", trainer, count)))


def compare_with_tuned_pruners(families: dict, directory: Path, plot_path: Path | None) -> None:
    print("| Sweeps | Compute | Regret | Kept | Lead |\n|---|--:|--:|--:|--:|")
    settings = recorded.load_pruner_metrics(directory, "sequential")
    pruner_metrics = list(map(average_families, settings))
    by_strictness = {}
    for strictness in STRICTNESS:
        by_family = evaluate_trainer(families, "sequential", partial(train_with_cutoff, strictness=strictness))
        by_strictness[strictness] = average_families(by_family)
        print_row(f"sequential, {strictness}", by_strictness[strictness], pruner_metrics)
        for family in families if strictness == "balanced" else []:
            print_row(family, by_family[family], [setting[family] for setting in settings])
    if plot_path:
        plot_frontier(by_strictness, pruner_metrics).savefig(plot_path, dpi=110)
    by_family = evaluate_trainer(families, "sequential", train_without_params)
    print_row("sequential, no params", average_families(by_family), pruner_metrics)
    for scenario in list(recorded.SCENARIOS)[1:]:
        pruner_metrics = list(map(average_families, recorded.load_pruner_metrics(directory, scenario)))
        print_row(scenario, average_families(evaluate_trainer(families, scenario, train_with_cutoff)), pruner_metrics)


def plot_frontier(by_strictness: dict[str, np.ndarray], pruner_metrics: list[np.ndarray]) -> Figure:
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    regrets = np.geomspace(3e-4, 0.2, 300)
    frontier = np.interp(regrets, *recorded.compute_frontier(pruner_metrics))
    pruner_label = f"{len(pruner_metrics)} settings of Optuna's pruners"
    axes.plot(regrets, frontier, color="0.45", label="the best, in hindsight")
    axes.plot(*np.array(pruner_metrics).T[1::-1], ".", color="0.6", label=pruner_label)
    axes.plot(*np.array(list(by_strictness.values())).T[1::-1], "o-", color="C0", linewidth=2, label="cutoff")
    for name, (compute, regret, _) in by_strictness.items():
        axes.annotate(name, (regret, compute), (0, -15), textcoords="offset points", ha="center", color="C0")
    axes.set(xscale="log", xlim=regrets[[0, -1]], ylim=(0, 0.85), title="100-run sweeps: lower left is better")
    axes.set_xlabel("regret: the best value lost, as a fraction of best minus median")
    axes.set_ylabel("fraction of epochs trained")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="directory of <family>/<task>.npz")
    parser.add_argument("--optuna", type=int, metavar="N", help="run real Optuna pruners on N sweeps of each family")
    parser.add_argument("--plot", type=Path, help="output path for a plot of compute against regret")
    parser.add_argument("--alone", action="store_true", help="evaluate the rules for one run on the accuracy tasks")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutoff.CutoffWarning)
    families = recorded.load_families(arguments.data)
    if arguments.alone:
        compare_standalone_rules(families)
    elif arguments.optuna:
        compare_with_optuna(families, arguments.optuna)
    else:
        compare_with_tuned_pruners(families, arguments.data, arguments.plot)


if __name__ == "__main__":
    main()
