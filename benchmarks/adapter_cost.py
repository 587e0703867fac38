"""Each adapter's cost per epoch beside its framework's own early stopper: python benchmarks/adapter_cost.py

The CPU time inside a stopper's hooks is summed over a real fit, start-up included, and the minimum of 3 fits is used.
The metric increases at every epoch, so no run stops. In a sweep the run is below the baseline, so that every
comparison is computed in full, and `grace` prevents a stop.
"""

import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import loops
from support.local_ray import local_ray

# isort: split
import keras
import lightgbm
import lightning
import numpy as np
import optuna
import transformers
import xgboost
from ray.tune.schedulers import ASHAScheduler

import cutoff

EPOCHS = 100
PEER_COUNT = 100
TRIAL_COUNT = 1000
CURVE = np.linspace(0.9, 0.99, EPOCHS).tolist()
HOOK_PREFIXES = ("on_", "before_", "after_", "setup", "__call__", "prune", "judge_epoch")


def make_peer_curves(count):
    rng = np.random.default_rng(0)
    return rng.uniform(0.3, 0.8, (count, 1)) * (1 - 0.8 ** np.arange(1, EPOCHS + 1))


def instrument_hooks(stopper):
    """Wrap the hooks that the class of `stopper` defines, so that they add their CPU time to `stopper.cpu_seconds`."""

    def wrap_hook(hook):
        def call_timed_hook(self, *args, **kwargs):
            previous_seconds = self.cpu_seconds
            start_time = time.thread_time()
            try:
                return hook(self, *args, **kwargs)
            finally:
                # With +=, the time of a hook that another hook calls would count twice.
                self.cpu_seconds = previous_seconds + time.thread_time() - start_time

        return call_timed_hook

    stopper_class = type(stopper)
    members = next(
        vars(base) for base in stopper_class.__mro__ if any(name.startswith(HOOK_PREFIXES) for name in vars(base))
    )
    hooks = {
        name: wrap_hook(hook) for name, hook in members.items() if name.startswith(HOOK_PREFIXES) and callable(hook)
    }
    stopper.__class__ = type(stopper_class.__name__, (stopper_class,), hooks | {"cpu_seconds": 0.0})
    return stopper


def measure_cost(create_stopper, run_fit):
    """Return the microseconds per epoch as text. `run_fit` returns the number of epochs that it timed."""
    costs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as directory:
            stopper = instrument_hooks(create_stopper(directory))
            epoch_count = run_fit(stopper, directory)
            costs.append(stopper.cpu_seconds / epoch_count * 1e6)
    return f"{min(costs):.0f}"


def measure_callback(title, loop, built_in_title, create_built_in, run_fit=None):
    def create_sweep_adapter(directory):
        sweep = cutoff.Sweep(Path(directory, "runs"), monitor=loop.monitor, max_epochs=EPOCHS)
        for index, curve in enumerate([*make_peer_curves(PEER_COUNT - 1), np.add(CURVE, 0.001)]):
            sweep.add(str(index), range(1, EPOCHS + 1), curve)
        return loop.create_adapter(sweep=sweep.folder, grace=EPOCHS, verbose=False)

    run_fit = run_fit or (lambda stopper, _: loop.fit_curve(stopper, CURVE))
    built_in_cost = measure_cost(lambda _: create_built_in(), run_fit) if create_built_in else ""
    return (
        title,
        built_in_title,
        built_in_cost,
        measure_cost(lambda _: loop.create_adapter(n_classes=10), run_fit),
        measure_cost(create_sweep_adapter, run_fit),
    )


def measure_optuna():
    def run_fit(pruner, _):
        study = optuna.create_study(direction="maximize", pruner=pruner, sampler=optuna.samplers.RandomSampler())
        study.add_trials(past_trials)
        for offset in 0.0, 0.002:  # Warm-up: the first comparison in a process reads the whole study.
            study.optimize(loops.OptunaLoop.make_objective([value - offset for value in CURVE]), n_trials=1)
        pruner.cpu_seconds = 0.0
        study.optimize(loops.OptunaLoop.make_objective([value - 0.001 for value in CURVE]), n_trials=1)
        return EPOCHS

    curves = make_peer_curves(TRIAL_COUNT).tolist()
    past_trials = [
        optuna.trial.create_trial(value=curve[-1], intermediate_values=dict(enumerate(curve))) for curve in curves
    ]
    built_in_cost = measure_cost(lambda _: optuna.pruners.MedianPruner(), run_fit)
    cutoff_cost = measure_cost(
        lambda _: loops.OptunaLoop().create_adapter(max_epochs=EPOCHS, grace=EPOCHS, verbose=False), run_fit
    )
    return f"Optuna, {TRIAL_COUNT:,} trials in memory", "`MedianPruner`", built_in_cost, "", cutoff_cost


def measure_ray():
    def run_fit(scheduler, _):
        return sum(loops.RayLoop().fit_in_cluster(scheduler, [*make_peer_curves(9), CURVE]))

    with local_ray(cpus=1):
        built_in_cost = measure_cost(lambda _: ASHAScheduler(metric="val_accuracy", mode="max", max_t=EPOCHS), run_fit)
        cutoff_cost = measure_cost(lambda _: loops.RayLoop().create_adapter(max_epochs=EPOCHS, verbose=False), run_fit)
    return "Ray Tune, 10 trials", "`ASHAScheduler`", built_in_cost, "", cutoff_cost


def measure_all_adapters():
    def fit_trainer(stopper, directory):
        trainer = loops.TransformersLoop.build_trainer(stopper, CURVE, directory, metric_for_best_model="accuracy")
        return trainer.train().global_step

    accuracy_options = {"monitor": "val_accuracy", "mode": "max"}
    yield measure_callback(
        "Keras", loops.KerasLoop(), "`EarlyStopping`", lambda: keras.callbacks.EarlyStopping(**accuracy_options)
    )
    stopper_class = lightning.pytorch.callbacks.EarlyStopping
    yield measure_callback(
        "Lightning", loops.LightningLoop(), "`EarlyStopping`", lambda: stopper_class(**accuracy_options)
    )
    stopper_class = transformers.EarlyStoppingCallback
    yield measure_callback(
        "Hugging Face", loops.TransformersLoop(), "`EarlyStoppingCallback`", stopper_class, fit_trainer
    )
    stopper_class = xgboost.callback.EarlyStopping
    yield measure_callback(
        "XGBoost", loops.XGBoostLoop(), "`EarlyStopping`", lambda: stopper_class(rounds=9, maximize=True)
    )
    yield measure_callback(
        "LightGBM", loops.LightGBMLoop(), "`early_stopping`", lambda: lightgbm.early_stopping(9, verbose=0)
    )
    yield measure_callback("LVQ solver", loops.SolverLoop(), "none", None)
    yield measure_optuna()
    yield measure_ray()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    table = list(measure_all_adapters())
    print(
        "| Framework | Its own stopper | Its µs per epoch | cutoff alone | cutoff in a sweep |\n|---|---|--:|--:|--:|"
    )
    for row in table:
        print(f"| {' | '.join(row)} |")
