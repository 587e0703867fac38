"""Live TPE searches on three tasks, under each pruner: python benchmarks/optuna_tpe.py

Later trials are better than earlier ones here, and each pruner changes what TPE tries next. A seed determines the
validation split, the model initialization and the sampler's draws. A trial returns its best value.
"""

import argparse
import warnings

import lightgbm
import numpy as np
import optuna
from optuna.trial import TrialState
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from cutoff.lvq import GMLVQ
from cutoff_adapters.optuna import CutoffPruner

EPOCHS = 30
ROUNDS_PER_EPOCH = 4
PRUNERS = {
    "MedianPruner": optuna.pruners.MedianPruner,
    "CutoffPruner": lambda: CutoffPruner(max_epochs=EPOCHS, verbose=False),
}


def train_lvq(trial, data, seed, report_value):
    X, X_val, y, y_val = data

    def on_epoch_end(state):
        if state["nit"] != "Initial":
            report_value(1 - state["val_accuracy"])

    steps = [trial.suggest_float(name, 1e-5, 1, log=True) for name in ("prototype_step", "matrix_step")]
    GMLVQ(
        prototype_n_per_class=trial.suggest_int("prototypes", 1, 4),
        relevance_n_components=trial.suggest_int("rank", 2, 32, log=True),
        activation_params={"beta": trial.suggest_float("beta", 0.5, 20, log=True)},
        solver_params={"max_runs": EPOCHS, "step_size": steps, "callback": on_epoch_end},
        random_state=seed,
    ).fit(X / 16, y, X_val=X_val / 16, y_val=y_val)


def train_trees(trial, data, seed, report_value):
    X, X_val, y, y_val = data
    params = {
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.6, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 2, 32, log=True),
        "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 100, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1),
        "lambda_l2": trial.suggest_float("lambda_l2", 0.01, 100, log=True),
    }
    booster = lightgbm.Booster(params | {"verbose": -1, "num_threads": 1, "seed": seed}, lightgbm.Dataset(X, y))
    booster.add_valid(lightgbm.Dataset(X_val, y_val, reference=booster.train_set), "validation")
    for _ in range(EPOCHS):
        for _ in range(ROUNDS_PER_EPOCH):
            booster.update()
        report_value(booster.eval_valid()[0][2] ** 0.5)


def train_perceptron(trial, data, seed, report_value):
    X, X_val, y, y_val = data
    model = MLPClassifier(
        hidden_layer_sizes=[trial.suggest_int("width", 8, 64, log=True)] * trial.suggest_int("depth", 1, 2),
        learning_rate_init=trial.suggest_float("learning_rate", 1e-4, 0.1, log=True),
        alpha=trial.suggest_float("alpha", 1e-4, 3, log=True),
        activation=trial.suggest_categorical("activation", ["relu", "tanh"]),
        batch_size=100,
        random_state=seed,
    )
    for _ in range(EPOCHS):
        model.partial_fit(X, y, classes=np.unique(y))
        report_value(log_loss(y_val, model.predict_proba(X_val)))


TASKS = {
    "GMLVQ on digits, error rate": (train_lvq, load_digits(return_X_y=True)),
    "LightGBM on Friedman 1, RMSE": (train_trees, make_friedman1(1600, noise=1, random_state=0)),
    "Perceptron on clusters, log loss": (
        train_perceptron,
        make_classification(2000, n_informative=10, n_classes=4, random_state=0),
    ),
}


def run_search(task, pruner, seed, trials):
    """Return the epochs trained and the best value after each trial."""
    train_model, data = TASKS[task]
    data = train_test_split(*data, test_size=0.5, random_state=seed)

    def evaluate_trial(trial):
        values = []

        def report_value(value):
            values.append(value)
            trial.report(value, len(values))
            if trial.should_prune() and len(values) < EPOCHS:
                raise optuna.TrialPruned

        train_model(trial, data, seed, report_value)
        return min(values)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.optimize(evaluate_trial, n_trials=trials)
    epochs = np.cumsum([len(trial.intermediate_values) for trial in study.trials])
    values = [trial.value if trial.state == TrialState.COMPLETE else np.inf for trial in study.trials]
    return epochs, np.minimum.accumulate(values)


def count_epochs_to_target(target, searches):
    """Return the epochs after which the mean best value over the seeds is as good as `target`, or infinity."""
    budgets = np.unique([epochs for epochs, _ in searches])
    bests = [np.r_[np.inf, values][epochs.searchsorted(budgets, "right")] for epochs, values in searches]
    return budgets[np.mean(bests, axis=0) <= target].min(initial=np.iinfo(int).max)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=50)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")

    print("| Task | Median: epochs | Its best | cutoff: epochs | Its best | Difference | Epochs to match Median |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for task in TASKS:
        median_searches, cutoff_searches = (
            [run_search(task, pruner(), seed, options.trials) for seed in range(options.seeds)]
            for pruner in PRUNERS.values()
        )
        median_epochs, median_bests = np.array(median_searches)[:, :, -1].T
        cutoff_epochs, cutoff_bests = np.array(cutoff_searches)[:, :, -1].T
        differences = cutoff_bests - median_bests
        fraction = count_epochs_to_target(median_bests.mean(), cutoff_searches) / median_epochs.mean()
        std_error = differences.std(ddof=1) / len(differences) ** 0.5
        print(
            f"| {task} | {median_epochs.mean():.0f} | {median_bests.mean():.4f} | {cutoff_epochs.mean():.0f} "
            f"| {cutoff_bests.mean():.4f} | {differences.mean():+.4f} ± {std_error:.4f} "
            f"| {f'{fraction:.0%}' if fraction < 100 else 'not reached'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
