"""Live sweeps of 100 boosting configurations, with and without the callback: python benchmarks/boosting.py

Learning rates run from 0.01 to 0.5, so some runs converge slowly and end best. Each configuration is trained with
every stopper before the next one, so that other load on the machine affects all equally. It uses one thread.
With --searches it compares five-fold scikit-learn searches with and without the callback.
"""

import argparse
import tempfile
import time

import lightgbm
import numpy as np
import xgboost
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV, train_test_split

import cutoff
import cutoff_adapters.lightgbm
import cutoff_adapters.xgboost

ROUNDS, PATIENCE = 300, 20


def sample_configurations(count, seed):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield {
            "learning_rate": float(np.exp(rng.uniform(np.log(0.01), np.log(0.5)))),
            "max_depth": int(rng.integers(2, 9)),
            "subsample": rng.uniform(0.5, 1),
            "colsample_bytree": rng.uniform(0.3, 1),
            "reg_lambda": 10 ** rng.uniform(-2, 2),
        }


def train_xgboost(params, data, is_binary, sweep=None, stop_early=False):
    """Return the validation curve."""
    X, X_val, y, y_val = data
    train_set, curves = xgboost.DMatrix(X, y, nthread=1), {}
    xgboost.train(
        params | {"objective": "binary:logistic" if is_binary else "reg:squarederror", "nthread": 1, "max_bin": 64},
        train_set,
        ROUNDS,
        evals=[(xgboost.DMatrix(X_val, y_val, nthread=1), "val")],
        evals_result=curves,
        early_stopping_rounds=PATIENCE if stop_early else None,
        callbacks=[cutoff_adapters.xgboost.CutoffCallback(sweep=sweep, verbose=False)] if sweep else [],
        verbose_eval=False,
    )
    return next(iter(curves["val"].values()))


def train_lightgbm(params, data, is_binary, sweep=None, stop_early=False):
    X, X_val, y, y_val = data
    train_set, curves = lightgbm.Dataset(X, y), {}
    callbacks = [lightgbm.record_evaluation(curves)]
    callbacks += [cutoff_adapters.lightgbm.CutoffCallback(sweep=sweep, verbose=False)] if sweep else []
    callbacks += [lightgbm.early_stopping(PATIENCE, verbose=False)] if stop_early else []
    task = {"objective": "binary"} if is_binary else {"objective": "regression", "metric": "rmse"}
    fixed_params = {"num_leaves": 2 ** params["max_depth"], "subsample_freq": 1, "num_threads": 1, "verbosity": -1}
    valid_sets = [lightgbm.Dataset(X_val, y_val, reference=train_set)]
    all_params = params | task | fixed_params | {"max_bin": 64}
    lightgbm.train(all_params, train_set, ROUNDS, valid_sets=valid_sets, callbacks=callbacks)
    return next(iter(curves["valid_0"].values()))


def compare_stoppers(train_model, data, is_binary, count, seed):
    """Return the seconds, rounds and best value of the sweep under each stopper."""
    with tempfile.TemporaryDirectory() as directory:
        stoppers = {
            "none": {},
            f"its own, patience {PATIENCE}": {"stop_early": True},
            "cutoff": {"sweep": f"{directory}/cutoff"},
            "both": {"sweep": f"{directory}/both", "stop_early": True},
        }
        results = {stopper: [] for stopper in stoppers}
        for params in sample_configurations(count, seed):
            for stopper, options in stoppers.items():
                start_time = time.process_time()
                curve = train_model(params, data, is_binary, **options)
                results[stopper].append((time.process_time() - start_time, len(curve), min(curve)))
    return {stopper: (*np.sum(runs, axis=0)[:2], np.min(runs, axis=0)[2]) for stopper, runs in results.items()}


class RoundCounter(xgboost.callback.TrainingCallback):
    rounds = 0  # A class attribute, because a search copies its callbacks.

    def before_iteration(self, model, epoch, evals_log):
        RoundCounter.rounds += 1
        return False


def run_search(seed, sweep):
    """Return the CPU seconds, the rounds and the candidates' scores of one five-fold search."""
    if seed % 2:
        model_type = xgboost.XGBRegressor
        data = make_friedman1(3000, noise=1, random_state=seed)
    else:
        model_type = xgboost.XGBClassifier
        data = make_classification(3000, n_informative=8, flip_y=0.05, random_state=seed)
    X, X_val, y, y_val = train_test_split(*data, random_state=0)
    callbacks = [RoundCounter()]
    callbacks += [cutoff_adapters.xgboost.CutoffCallback(sweep=sweep, verbose=False)] if sweep else []
    model = model_type(n_estimators=2000, early_stopping_rounds=PATIENCE, n_jobs=1, max_bin=32, callbacks=callbacks)
    candidates = [{name: [value] for name, value in params.items()} for params in sample_configurations(16, seed)]
    RoundCounter.rounds = 0
    start_time = time.process_time()
    search = GridSearchCV(model, candidates, cv=5).fit(X, y, eval_set=[(X_val, y_val)], verbose=False)
    return time.process_time() - start_time, RoundCounter.rounds, search.cv_results_["mean_test_score"]


def print_searches(seeds):
    print("| Seed | CPU seconds uncut | With cutoff | Rounds saved | Reported as saved | Same winner |")
    print("|--:|--:|--:|--:|--:|---|")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            uncut_seconds, uncut_rounds, uncut_scores = run_search(seed, None)
            seconds, rounds, scores = run_search(seed, directory)
            reported = cutoff.Sweep(directory).epochs_saved
        same_best = "yes" if scores.argmax() == uncut_scores.argmax() else "no"
        saved = f"{uncut_rounds - rounds:,} of {uncut_rounds:,}"
        print(f"| {seed} | {uncut_seconds:.1f} | {seconds:.1f} | {saved} | {reported:,.0f} | {same_best} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configurations", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--searches", type=int, help="run this many five-fold searches instead")
    options = parser.parse_args()
    if options.searches:
        print_searches(range(options.seed, options.seed + options.searches))
        return
    X, digit = load_digits(return_X_y=True)
    tasks = [
        ("odd digits, log loss", (X, digit % 2), True),
        ("Friedman 1, RMSE", make_friedman1(3000, noise=1, random_state=0), False),
    ]

    print(
        "| Library | Task | Stopper | CPU seconds | Time saved | Rounds | Best value |\n|---|---|---|--:|--:|--:|--:|"
    )
    for library, train_model in ("XGBoost", train_xgboost), ("LightGBM", train_lightgbm):
        for task, (X, y), is_binary in tasks:
            data = train_test_split(X, y, random_state=options.seed)
            results = compare_stoppers(train_model, data, is_binary, options.configurations, options.seed)
            for stopper, (seconds, rounds, best) in results.items():
                saved = "" if stopper == "none" else f"{1 - seconds / results['none'][0]:.0%}"
                measurements = f"{seconds:.1f} | {saved} | {rounds:,.0f} | {best:.4f}"
                print(f"| {library} | {task} | {stopper} | {measurements} |", flush=True)


if __name__ == "__main__":
    main()
