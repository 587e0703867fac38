"""Measures cutoff.lvq's default steps and calibration on held-out data; prints two tables of docs/benchmarks.md.

python benchmarks/lvq_quality.py
"""

import itertools

import numpy as np
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.preprocessing import scale

from cutoff.lvq import GLVQ, GMLVQ, LGMLVQ

MODELS = (GLVQ, GMLVQ, LGMLVQ)
SPLITS = StratifiedShuffleSplit(10, test_size=0.3, random_state=0)


def print_header(*labels):
    print_row(*labels, *(Model.__name__ for Model in MODELS))
    print_row(*["---"] * (len(labels) + len(MODELS)))


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def benchmark_step_sizes():
    X, y = datasets.load_digits(return_X_y=True)
    print_header("Solver", "`step_size`")
    for solver_type, sklvq_step in {"sgd": 0.1, "waypoint-gradient-descent": 0.1, "adam": 0.001}.items():
        for step in None, sklvq_step:
            models = [
                Model(solver_type=solver_type, solver_params={"step_size": step}, random_state=0) for Model in MODELS
            ]
            scores = [cross_val_score(model, X, y, cv=SPLITS).mean() for model in models]
            print_row(solver_type, f"{step}, sklvq's default" if step else "chosen", *(f"{s:.3f}" for s in scores))


def compute_test_loss(model, X, y):
    splits = SPLITS.split(X, y)
    return np.mean([log_loss(y[test], model.fit(X[train], y[train]).predict_proba(X[test])) for train, test in splits])


def benchmark_calibration():
    print_header("Data")
    for name, preprocess_data in itertools.product(["digits", "wine", "breast_cancer"], [np.asarray, scale]):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        cells = []
        for Model in MODELS:
            builtin_loss = compute_test_loss(Model(random_state=0), preprocess_data(X), y)
            reference_loss = compute_test_loss(CalibratedClassifierCV(Model(random_state=0)), preprocess_data(X), y)
            cells.append(f"{builtin_loss:.3f} ({builtin_loss / reference_loss:.2f})")
        print_row(name.replace("_", " ") + (", standardised" if preprocess_data is scale else ", raw"), *cells)


if __name__ == "__main__":
    benchmark_step_sizes()
    print()
    benchmark_calibration()
