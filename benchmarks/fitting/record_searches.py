"""Record random searches of boosted trees and perceptrons, with early stopping or over folds and seeds.

cd benchmarks
python -m fitting.record_searches early_stopped OUT
python -m fitting.record_searches repeats OUT

Each seed gives one dataset, learner and search space, and a file for each of its metrics. `values` is runs x epochs
with NaN after a run's end, or configurations x repeats x epochs.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import catboost
import lightgbm
import numpy as np
import torch
import xgboost
from sklearn import datasets

from fitting import record

LEARNERS = ("lightgbm", "xgboost", "perceptron", "lightgbm", "catboost", "perceptron")
CONFIGURATION_COUNT = 48
BOOSTING_PATIENCE = 60  # A shorter patience is simulated by truncating the curves.
_MAXIMIZED_METRICS = ("auc", "accuracy")


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_val: np.ndarray
    y_val: np.ndarray

    @property
    def is_regression(self):
        return self.y.dtype.kind == "f"


def make_dataset(seed, random):
    """Return shuffled and standardized features, and float or binary targets."""
    row_count = int(random.choice([400, 800, 1600]))
    noise = random.uniform(0.1, 1.0)
    generators = [
        lambda: datasets.make_classification(row_count, 16, n_informative=8, flip_y=noise / 8, random_state=seed),
        lambda: datasets.make_friedman1(row_count, noise=2 * noise, random_state=seed),
        lambda: datasets.load_breast_cancer(return_X_y=True),
        lambda: datasets.make_regression(row_count, 12, n_informative=6, noise=60 * noise, random_state=seed),
        lambda: datasets.make_hastie_10_2(row_count, random_state=seed),
        lambda: datasets.load_diabetes(return_X_y=True),
        lambda: datasets.make_moons(row_count, noise=0.15 + noise / 4, random_state=seed),
        lambda: datasets.make_friedman3(row_count, noise=noise / 5, random_state=seed),
        lambda: datasets.load_digits(return_X_y=True),
    ]
    kind = random.integers(len(generators))
    X, y = generators[kind]()
    y = (y - y.mean()) / y.std() if kind % 2 else (y > np.median(np.unique(y))).astype(int)
    rows = random.permutation(len(y))[:row_count]
    return ((X - X.mean(0)) / (X.std(0) + 1e-9))[rows], y[rows]


def sample_configurations(learner, random):
    """Return the hyperparameters of a wide or a narrow search. One search in six has a single learning rate."""
    is_perceptron = learner == "perceptron"
    max_rate = random.choice([0.01, 0.03, 0.1] if is_perceptron else [0.1, 0.3, 0.5])
    rate_ratio = random.choice([1, 5, 10, 30, 30, 100])
    space = {"learning_rate": (max_rate / rate_ratio, max_rate)}
    if is_perceptron:
        space |= {"decay": (1e-3, 1.0), "width": (8, record.MAX_WIDTH), "dropout": (0.01, 0.4)}
    else:
        space |= {"depth": (random.choice([1, 3]), 7), "leaf_size": (2, 40), "subsample": (0.4, 1.0), "l2": (0.01, 20)}
    return [
        {name: float(np.exp(random.uniform(*np.log(bounds)))) for name, bounds in space.items()}
        for _ in range(CONFIGURATION_COUNT)
    ]


def train_lightgbm(split, params, round_count, patience, seed):
    metrics = ["l2", "l1"] if split.is_regression else ["binary_logloss", "auc", "binary_error"]
    options = {
        "objective": "l2" if split.is_regression else "binary",
        "metric": metrics,
        "learning_rate": params["learning_rate"],
        "num_leaves": max(2, int(2 ** (0.7 * params["depth"]))),
        "min_data_in_leaf": int(params["leaf_size"]),
        "bagging_fraction": params["subsample"],
        "bagging_freq": 1,
        "lambda_l2": params["l2"],
        "max_bin": 63,
        "seed": seed,
        "num_threads": 1,
        "verbose": -1,
    }
    history = {}
    callbacks = [lightgbm.record_evaluation(history), lightgbm.early_stopping(patience, True, verbose=False)]
    train_set = lightgbm.Dataset(split.X, split.y)
    lightgbm.train(options, train_set, round_count, [lightgbm.Dataset(split.X_val, split.y_val)], callbacks=callbacks)
    return history["valid_0"]


def train_xgboost(split, params, round_count, patience, seed):
    options = {
        "objective": "reg:squarederror" if split.is_regression else "binary:logistic",
        "eval_metric": ["mae", "rmse"] if split.is_regression else ["auc", "logloss"],
        "eta": params["learning_rate"],
        "max_depth": int(params["depth"]),
        "min_child_weight": params["leaf_size"] / 5,
        "subsample": params["subsample"],
        "lambda": params["l2"],
        "max_bin": 63,
        "seed": seed,
        "nthread": 1,
    }
    history = {}
    xgboost.train(
        options,
        xgboost.DMatrix(split.X, split.y),
        round_count,
        evals=[(xgboost.DMatrix(split.X_val, split.y_val), "validation")],
        evals_result=history,
        early_stopping_rounds=patience,
        verbose_eval=False,
    )
    return history["validation"]


def train_catboost(split, params, round_count, patience, seed):
    options = {
        "loss_function": "RMSE" if split.is_regression else "Logloss",
        "iterations": round_count,
        "learning_rate": params["learning_rate"],
        "depth": int(params["depth"]),
        "bootstrap_type": "Bernoulli",
        "subsample": params["subsample"],
        "l2_leaf_reg": params["l2"],
        "border_count": 31,
        "random_seed": seed,
        "thread_count": 1,
        "allow_writing_files": False,
    }
    model = catboost.CatBoost(options)
    model.fit(split.X, split.y, eval_set=(split.X_val, split.y_val), early_stopping_rounds=patience, verbose=False)
    return model.evals_result_["validation"]


def train_perceptrons(split, configurations, epoch_count, seed):
    """Return the metrics of each configuration, trained at a constant rate."""
    torch.manual_seed(seed)
    constant_rate = record.BASE_PARAMS | {"warm_up": 0.0, "cool_down": 1e-6}
    params = [constant_rate | each | {"rate": each["learning_rate"]} for each in configurations]
    X, X_val = torch.tensor(split.X).float(), torch.tensor(split.X_val).float()
    y, y_val = (torch.tensor(y).float() if split.is_regression else torch.tensor(y) for y in (split.y, split.y_val))
    networks = record.BatchedMLP(params, X.shape[1], 1 if split.is_regression else 2)
    curves = {"loss": []} if split.is_regression else {"loss": [], "accuracy": []}
    steps_per_epoch = int(np.clip(len(X) // record.BATCH_SIZE // 2, 5, 12))
    for step in range(1, steps_per_epoch * epoch_count + 1):
        rows = torch.randint(len(X), (record.BATCH_SIZE,))
        loss = record.compute_losses(networks.compute_outputs(X[rows], is_training=True), y[rows]).sum()
        networks.update_weights(loss, step, torch.tensor(0.5))
        if step % steps_per_epoch == 0:
            with torch.no_grad():
                predictions = networks.compute_outputs(X_val, is_training=False)
            curves["loss"].append(record.compute_losses(predictions, y_val))
            if "accuracy" in curves:
                curves["accuracy"].append((predictions.argmax(2) == y_val).float().mean(1))
    arrays = {name: torch.stack(values, dim=1).numpy() for name, values in curves.items()}
    return [{name: values[index] for name, values in arrays.items()} for index in range(len(params))]


def train_configurations(learner, split, configurations, epoch_count, patience, seed):
    """Return the curves of each metric, as configurations x epochs."""
    if learner == "perceptron":
        histories = train_perceptrons(split, configurations, epoch_count, seed)
    else:
        train = {"lightgbm": train_lightgbm, "xgboost": train_xgboost, "catboost": train_catboost}[learner]
        histories = [train(split, params, epoch_count, patience, seed) for params in configurations]
    curves = {name: np.full((len(histories), epoch_count), np.nan, np.float32) for name in histories[0]}
    for index, history in enumerate(histories):
        for name, values in history.items():
            curves[name][index, : len(values)] = values
    return curves


def split_fold(X, y, fold, fold_count):
    is_validation = np.arange(len(y)) % fold_count == fold
    return Split(X[~is_validation], y[~is_validation], X[is_validation], y[is_validation])


def record_search(kind, seed):
    """Return the contents of a file for each metric."""
    random = np.random.default_rng([seed, len(kind)])
    learner = LEARNERS[seed % len(LEARNERS)]
    X, y = make_dataset(seed, random)
    configurations = sample_configurations(learner, random)
    if kind == "early_stopped":
        max_epochs = int(random.choice([100, 200] if learner == "perceptron" else [500, 1000, 2000]))
        split = split_fold(X, y, 0, random.choice([3, 5]))
        curves = train_configurations(learner, split, configurations, max_epochs, BOOSTING_PATIENCE, seed)
    else:
        max_epochs = int(random.choice([15, 30] if learner == "perceptron" else [50, 100]))
        repeat_count = int(random.choice([3, 3, 4, 5, 5, 10]))
        is_cross_validation = random.uniform() < 0.6
        splits = [
            split_fold(X, y, repeat, repeat_count) if is_cross_validation else split_fold(X, y, 0, 4)
            for repeat in range(repeat_count)
        ]
        repeats = [
            train_configurations(learner, split, configurations, max_epochs, max_epochs, repeat)
            for repeat, split in enumerate(splits)
        ]
        curves = {name: np.stack([each[name] for each in repeats], axis=1) for name in repeats[0]}
    return {
        f"{seed:03}-{learner}-{name.lower()}": {
            "values": values,
            "mode": "max" if name in _MAXIMIZED_METRICS else "min",
            "max_epochs": max_epochs,
            "params": np.array([list(params.values()) for params in configurations]),
            "param_names": list(configurations[0]),
        }
        for name, values in curves.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["early_stopped", "repeats"])
    parser.add_argument("out", type=Path, help="output directory")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 96), metavar=("START", "STOP"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    args.out.mkdir(parents=True, exist_ok=True)
    for seed in range(*args.seeds):
        for name, contents in record_search(args.kind, seed).items():
            np.savez_compressed(args.out / f"{name}.npz", **contents)
            print(name, flush=True)


if __name__ == "__main__":
    main()
