"""Real training loops of every framework, each made to log a given curve as its validation accuracy.

`create_adapter(**options)` creates a loop's adapter, and `fit_curve(adapter, curve)` returns the epochs trained.
`monitor` is the metric's name in that framework. `crash_epoch` raises `InjectedError` in the middle of that epoch.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import numpy as np

from cutoff import Sweep

os.environ.setdefault("KERAS_BACKEND", "torch")

X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")
Y = np.arange(40) % 2


class InjectedError(Exception):
    """A failure that a test injects into a training loop."""


def get_value_or_crash(curve, epoch, crash_epoch):
    if epoch == crash_epoch:
        raise InjectedError
    return curve[epoch - 1]


def run_reference_sweep(curves):
    """Return a sweep that has judged `curves` sequentially, without an adapter."""
    sweep = Sweep(mode="max", max_epochs=len(curves[0]))
    for curve in curves:
        with sweep.run() as run:
            any(run.report(epoch, value) for epoch, value in enumerate(curve, 1))
    return sweep


def compute_reference_epoch_counts(curves):
    return [run.epochs_trained for run in run_reference_sweep(curves).runs]


def run_script(name, working_directory, **environment):
    """Run a module of this package in `working_directory`, and return its standard output."""
    python_path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | {"PYTHONPATH": python_path} | environment
    command = [sys.executable, "-m", f"support.{name}"]
    result = subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class Loop:
    monitor = "val_accuracy"
    module = ""
    class_name = "CutoffCallback"

    def create_adapter(self, **options):
        module = importlib.import_module(f"cutoff_adapters.{self.module}")
        return getattr(module, self.class_name)(**{"monitor": self.monitor} | options)

    def start_search(self, adapter):
        """Return a function that trains one more curve with `adapter`. A tuner's trials share one search."""
        return partial(self.fit_curve, adapter)

    def fit_curves(self, adapter, curves):
        return list(map(self.start_search(adapter), curves))


class KerasLoop(Loop):
    module = "keras"

    @staticmethod
    def build_model(class_count=10):
        import keras

        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(class_count, activation="softmax")])
        model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def fit_curve(self, adapter, curve, crash_epoch=None, model=None, callbacks=(), **fit_options):
        import keras

        def overwrite_accuracy(epoch, logs):
            if "val_accuracy" in logs:
                logs["val_accuracy"] = curve[epoch]

        def crash_if_due(epoch, logs):
            get_value_or_crash(curve, epoch + 1, crash_epoch)

        curve_callback = keras.callbacks.LambdaCallback(on_epoch_end=overwrite_accuracy, on_epoch_begin=crash_if_due)
        fit_options = {"epochs": len(curve), "validation_data": (X, Y), "batch_size": 40, "verbose": 0} | fit_options
        history = (model or self.build_model()).fit(
            X, Y, callbacks=[curve_callback, *callbacks, adapter], **fit_options
        )
        return history.epoch[-1] + 1


class LightningLoop(Loop):
    module = "lightning"

    def fit_curve(self, adapter, curve, crash_epoch=None):
        from support.lightning_modules import CurveModule, fit_module

        return fit_module(CurveModule(curve, crash_epoch=crash_epoch), adapter, max_epochs=len(curve)).current_epoch


class SolverLoop(Loop):
    module = "solver"

    def fit_curve(self, adapter, curve, crash_epoch=None):
        from cutoff.lvq import GLVQ

        epochs = []

        def call_adapter(state):
            if state["nit"] != "Initial":
                epochs.append(state["nit"])
                state = state | {"val_accuracy": get_value_or_crash(curve, state["nit"], crash_epoch)}
            return adapter(state)

        GLVQ(solver_params={"max_runs": len(curve), "callback": call_adapter}, random_state=0).fit(X + Y[:, None], Y)
        return len(epochs)


class TransformersLoop(Loop):
    module = "transformers"
    monitor = "eval_accuracy"

    @staticmethod
    def build_trainer(adapter, curve, output_directory, crash_epoch=None, eval_dataset=None, **arguments):
        import transformers

        transformers.set_seed(0)
        sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
        config = transformers.BertConfig(vocab_size=8, max_position_embeddings=4, num_labels=10, **sizes)
        data = [{"input_ids": [index, index + 1], "labels": index} for index in range(4)]
        quiet_options = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
        training_options = {"num_train_epochs": len(curve), "eval_strategy": "epoch", "save_strategy": "no"}

        def compute_metrics(_):
            return {"accuracy": get_value_or_crash(curve, max(1, int(np.ceil(trainer.state.epoch or 0))), crash_epoch)}

        trainer = transformers.Trainer(
            transformers.BertForSequenceClassification(config),
            transformers.TrainingArguments(str(output_directory), **quiet_options | training_options | arguments),
            train_dataset=data,
            eval_dataset=data if eval_dataset is None else dict.fromkeys(eval_dataset, data),
            compute_metrics=compute_metrics,
            callbacks=[adapter],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer

    def fit_curve(self, adapter, curve, crash_epoch=None):
        with tempfile.TemporaryDirectory() as output_directory:
            return self.build_trainer(adapter, curve, output_directory, crash_epoch).train().global_step


def count_evaluated_rounds(loop, adapter, curve, crash_epoch):
    """Count the reads of `curve`. A booster is truncated to its best round, so its size is not the count."""
    read_indices = []

    class RecordingList(list):
        def __getitem__(self, index):
            read_indices.append(index)
            return super().__getitem__(index)

    loop.train_booster(adapter, RecordingList(curve), crash_epoch)
    return len(read_indices)


class XGBoostLoop(Loop):
    module = "xgboost"
    monitor = "val-accuracy"

    def train_booster(self, adapter, curve, crash_epoch=None, model=None):
        import xgboost

        initial_round_count = 0 if model is None else model.num_boosted_rounds()
        epochs = iter(range(initial_round_count + 1, len(curve) + 1))
        data = xgboost.DMatrix(X, Y, nthread=1)
        return xgboost.train(
            {"nthread": 1},
            data,
            len(curve) - initial_round_count,
            evals=[(data, "val")],
            custom_metric=lambda *_: ("accuracy", get_value_or_crash(curve, next(epochs), crash_epoch)),
            callbacks=[adapter],
            verbose_eval=False,
            xgb_model=model,
        )

    def fit_curve(self, adapter, curve, crash_epoch=None):
        return count_evaluated_rounds(self, adapter, curve, crash_epoch)


class LightGBMLoop(Loop):
    module = "lightgbm"
    monitor = "val-accuracy"
    params = (("verbosity", -1), ("num_threads", 1), ("min_data_in_leaf", 2))

    def train_booster(self, adapter, curve, crash_epoch=None, model=None):
        import lightgbm

        initial_round_count = 0 if model is None else model.current_iteration()
        epochs = iter(range(initial_round_count + 1, len(curve) + 1))
        data = lightgbm.Dataset(X, Y)
        return lightgbm.train(
            dict(self.params),
            data,
            len(curve) - initial_round_count,
            valid_sets=[lightgbm.Dataset(X, Y, reference=data)],
            valid_names=["val"],
            feval=lambda *_: ("accuracy", get_value_or_crash(curve, next(epochs), crash_epoch), True),
            callbacks=[adapter],
            init_model=model,
        )

    def fit_curve(self, adapter, curve, crash_epoch=None):
        return count_evaluated_rounds(self, adapter, curve, crash_epoch)


def call_isolated(function, *args, **kwargs):
    """CatBoost leaves a callback's exception in `sys.exception()` for good, unless a generator's frame confines it."""
    return next(function(*args, **kwargs) for _ in range(1))


class CatBoostLoop(Loop):
    module = "catboost"
    monitor = "validation-accuracy"
    params = (("verbose", 0), ("thread_count", 1), ("depth", 1), ("allow_writing_files", False))

    def train_booster(self, adapter, curve, crash_epoch=None, model=None):
        import catboost

        initial_round_count = 0 if model is None else model.tree_count_
        epochs = iter(range(initial_round_count + 1, len(curve) + 1))

        def set_accuracy(info):
            """CatBoost would try to compile a custom metric with numba, which takes a second."""
            values.append(get_value_or_crash(curve, next(epochs), crash_epoch))
            info.metrics["validation"] = {"accuracy": values}
            return True

        values = []
        callbacks = [SimpleNamespace(after_iteration=set_accuracy), adapter]
        regressor = catboost.CatBoostRegressor(len(curve) - initial_round_count, **dict(self.params))
        try:
            return call_isolated(regressor.fit, X, Y, eval_set=(X, Y), callbacks=callbacks, init_model=model)
        except catboost.CatBoostError as error:
            raise (error.__context__ or error) from None  # CatBoost wraps the exception of a callback.

    def fit_curve(self, adapter, curve, crash_epoch=None):
        return count_evaluated_rounds(self, adapter, curve, crash_epoch)


class TunerLoop(Loop):
    def create_adapter(self, **options):
        """`compare` defaults to False for a `rule` that is given without `max_epochs` or `sweep`."""
        is_standalone = "rule" in options and not options.keys() & {"max_epochs", "sweep"}
        return super().create_adapter(**{"compare": not is_standalone} | options)

    def fit_curve(self, adapter, curve, crash_epoch=None, config=None):
        """Train one trial, in a search of its own. `config` maps hyperparameters to integers."""
        return self.start_search(adapter)(curve, crash_epoch, config)


class OptunaLoop(TunerLoop):
    module = "optuna"
    class_name = "CutoffPruner"

    @staticmethod
    def make_objective(curve, first_step=0, crash_epoch=None):
        import optuna

        def run_trial(trial):
            for epoch in range(1, len(curve) + 1):
                trial.report(get_value_or_crash(curve, epoch, crash_epoch), epoch - 1 + first_step)
                if trial.should_prune():
                    raise optuna.TrialPruned
                if trial.user_attrs.get("cutoff_reason") == "target":
                    return curve[epoch - 1]
            return max(curve) if trial.study.direction.name == "MAXIMIZE" else min(curve)

        return run_trial

    def start_search(self, adapter):
        import optuna

        study = optuna.create_study(direction="maximize", pruner=adapter)

        def fit_trial(curve, crash_epoch=None, config=None):
            def run_trial(trial):
                for name, value in (config or {}).items():
                    trial.suggest_int(name, value, value)
                return self.make_objective(curve, crash_epoch=crash_epoch)(trial)

            study.optimize(run_trial, n_trials=1)
            return len(study.trials[-1].intermediate_values)

        return fit_trial


class RayLoop(TunerLoop):
    """`fit_in_cluster` runs a real search, which takes seconds to start. The other methods need no Ray cluster."""

    module = "ray"
    class_name = "CutoffScheduler"

    def start_search(self, adapter):
        """Call the scheduler's hooks in the order in which Tune's controller calls them."""
        adapter.set_search_properties(None, None)

        def fit_trial(curve, crash_epoch=None, config=None):
            trial = SimpleNamespace(trial_id=uuid4().hex, config=config or {}, evaluated_params={})
            trial.run_metadata = SimpleNamespace()
            adapter.on_trial_add(None, trial)
            try:
                for epoch in range(1, len(curve) + 1):
                    result = {"training_iteration": epoch, self.monitor: get_value_or_crash(curve, epoch, crash_epoch)}
                    if adapter.on_trial_result(None, trial, result) == adapter.STOP:
                        break
            except InjectedError:
                adapter.on_trial_error(None, trial)
                raise
            adapter.on_trial_complete(None, trial, result)
            return epoch

        return fit_trial

    @staticmethod
    @cache
    def get_trainable_class():
        from ray import tune

        class CurveTrainable(tune.Trainable):  # A local class is pickled by value for the workers.
            def step(self):
                return {"val_accuracy": self.config["curve"][self.iteration]}

            def reset_config(self, new_config):
                return True

            def save_checkpoint(self, checkpoint_dir):
                return {"saved": True}

            def load_checkpoint(self, checkpoint):
                pass

        return CurveTrainable

    def build_tuner(self, adapter, curves, output_directory, **run_config):
        from ray import tune

        return tune.Tuner(
            self.get_trainable_class(),
            param_space={"curve": tune.grid_search([list(map(float, curve)) for curve in curves])},
            tune_config=tune.TuneConfig(scheduler=adapter, max_concurrent_trials=1, reuse_actors=True),
            run_config=tune.RunConfig("search", storage_path=str(output_directory), verbose=0, **run_config),
        )

    def fit_in_cluster(self, adapter, curves):
        """Train `curves` sequentially in the running Ray cluster, and return the epoch count of each."""
        with tempfile.TemporaryDirectory() as output_directory:
            stop = {"training_iteration": max(map(len, curves)) + 1}
            results = self.build_tuner(
                adapter, [[*curve, curve[-1]] for curve in curves], output_directory, stop=stop
            ).fit()
            return [result.metrics["training_iteration"] for result in results]


# These callbacks have pickles of every release in `tests/stored`.
CALLBACK_LOOPS = [KerasLoop(), LightningLoop(), SolverLoop(), TransformersLoop(), XGBoostLoop(), LightGBMLoop()]
ALL_CALLBACK_LOOPS = [*CALLBACK_LOOPS, CatBoostLoop()]
