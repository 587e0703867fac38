"""What each adapter passes about a fit: its validation data, its early stopper and its learning rate."""

import lightgbm
import lightning.pytorch as pl
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import xgboost
from support.lightning_modules import CurveModule, StreamingDataset, create_loader, fit_module
from support.loops import KerasLoop, LightGBMLoop, LightningLoop, SolverLoop, TransformersLoop, X, XGBoostLoop, Y
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

# isort: split
import keras

from cutoff import Plateau, Sweep
from cutoff.lvq import GLVQ
from cutoff.monitor import compute_fingerprint
from cutoff_adapters.solver import ValidationAccuracy

X_VAL = np.random.default_rng(1).normal(size=(100, 3))
Y_VAL = (X_VAL[:, 0] > 0).astype(int)
FINGERPRINT = compute_fingerprint(X_VAL, Y_VAL)
TENSORS = torch.tensor(X_VAL), torch.tensor(Y_VAL)


def get_context(loop, fit_model, mode="min", **options):
    adapter = loop.create_adapter(**{"monitor": None, "sweep": Sweep(mode=mode)} | options)
    fit_model(adapter)
    return adapter.training.context


def train_xgboost(adapter, callbacks=(), **options):
    train_set = xgboost.DMatrix(X, Y, nthread=1)
    evals = [(xgboost.DMatrix(X_VAL, Y_VAL, nthread=1), "val"), (train_set, "own")]
    xgboost.train({"nthread": 1}, train_set, 2, evals=evals, callbacks=[*callbacks, adapter], verbose_eval=0, **options)


def fit_lightgbm(adapter, callbacks=(), **params):
    model = lightgbm.LGBMRegressor(n_estimators=2, n_jobs=1, verbosity=-1, min_child_samples=2, **params)
    model.fit(X, Y, eval_X=X_VAL, eval_y=Y_VAL, callbacks=[*callbacks, adapter])


def fit_keras(adapter, callbacks=(), learning_rate=0.1, **options):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(learning_rate), "mse")
    options = {"validation_data": (X_VAL, Y_VAL), "batch_size": 100, "verbose": 0} | options
    model.fit(X, Y, callbacks=[*callbacks, adapter], **options)


def fit_lvq(adapter, solver_type="sgd", **validation):
    model = GLVQ(solver_type=solver_type, solver_params={"max_runs": 1, "callback": adapter})
    model.fit(X.astype(float), Y, **validation)


def fit_lightning(adapter, callbacks=(), module_class=CurveModule, **options):
    fit_module(module_class([0.5] * 2), adapter, *callbacks, **{"max_epochs": 1} | options)


def fit_xgboost_wrapper(adapter):
    model = xgboost.XGBRegressor(n_estimators=2, n_jobs=1, callbacks=[adapter])
    model.fit(pd.DataFrame(X), Y, eval_set=[(pd.DataFrame(X_VAL), Y_VAL)], verbose=False)


@pytest.mark.parametrize(
    ("loop", "fit_model", "options"),
    [
        (XGBoostLoop(), train_xgboost, {}),
        (XGBoostLoop(), fit_xgboost_wrapper, {}),
        (LightGBMLoop(), fit_lightgbm, {}),
        (KerasLoop(), fit_keras, {}),
        (SolverLoop(), lambda adapter: fit_lvq(adapter, X_val=X_VAL, y_val=Y_VAL), {"mode": "max"}),
        (SolverLoop(), fit_lvq, {"mode": "max", "monitor": ValidationAccuracy(X_VAL, Y_VAL)}),
    ],
)
def test_fingerprint_is_that_of_the_validation_arrays(loop, fit_model, options):
    assert get_context(loop, fit_model, **options).fingerprint == FINGERPRINT


def test_training_metric_and_standalone_run_have_no_fingerprint():
    assert get_context(XGBoostLoop(), train_xgboost, monitor="own-rmse").fingerprint is None
    assert get_context(KerasLoop(), fit_keras, monitor="loss").fingerprint is None
    assert get_context(XGBoostLoop(), train_xgboost, sweep=None).fingerprint is None


class AugmentedDataset(Dataset):
    def __init__(self):
        self.images, self.targets = TENSORS
        self.generator = torch.Generator().manual_seed(0)

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return self.images[index] + torch.rand(3, generator=self.generator), self.targets[index]


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (TensorDataset(*TENSORS), FINGERPRINT),
        (Subset(TensorDataset(*(tensor.flip(0) for tensor in TENSORS)), range(99, -1, -1)), FINGERPRINT),
        (list(zip(*TENSORS, strict=True)), FINGERPRINT),
        ([{"label": y, "x": x} for x, y in zip(X_VAL, Y_VAL, strict=True)], FINGERPRINT),
        (AugmentedDataset(), FINGERPRINT),
        (StreamingDataset(3), None),
    ],
)
def test_lightning_fingerprint_is_that_of_the_monitored_loader(dataset, expected):
    loaders = [create_loader(), DataLoader(dataset, batch_size=100)]
    options = {"monitor": "val_loss/dataloader_idx_1"}
    context = get_context(LightningLoop(), lambda adapter: fit_lightning(adapter, val_loader=loaders), **options)
    assert context.fingerprint == expected


def test_fingerprint_draws_no_random_numbers():
    states = []
    for sweep in None, Sweep(mode="min"):
        torch.manual_seed(0)
        dataset = AugmentedDataset()
        adapter = LightningLoop().create_adapter(monitor="val_loss", sweep=sweep)
        fit_lightning(adapter, val_loader=DataLoader(dataset, batch_size=100))
        states.append(torch.cat([torch.get_rng_state(), dataset.generator.get_state()]))
    assert torch.equal(*states)


def test_transformers_context(tmp_path):
    def get_trainer_context(**arguments):
        adapter = TransformersLoop().create_adapter(monitor="b_accuracy", sweep=Sweep(mode="max"))
        options = {"eval_strategy": "steps", "eval_steps": 2, "per_device_train_batch_size": 1}
        options |= {"metric_for_best_model": "b_accuracy", "eval_dataset": "ab"}
        trainer = TransformersLoop.build_trainer(adapter, [0.5], tmp_path, **options, **arguments)
        trainer.eval_dataset["b"] = [{"input_ids": [1, 2], "labels": 3}]
        trainer.add_callback(transformers.EarlyStoppingCallback(3))
        trainer.train()
        return adapter.training.context

    context = get_trainer_context()
    assert context.fingerprint == compute_fingerprint(np.array([[1, 2]]), np.array([3]))
    assert (context.early_stopping_patience, context.has_constant_rate) == (1.5, False)
    assert get_trainer_context(lr_scheduler_type="constant").has_constant_rate


class ScheduledModule(CurveModule):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 30)]


class SelfSchedulingModule(CurveModule):
    def on_train_epoch_start(self):
        self.optimizers().param_groups[0]["lr"] /= 2


class CustomSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """It has no `get_config`, which Keras needs only to save a model."""

    def __call__(self, step):
        return 0.1


class CustomLightningCallback(pl.Callback):
    pass


@pytest.mark.parametrize(
    ("loop", "fit_model", "fit_options", "expected_patience", "is_constant"),
    [
        (XGBoostLoop(), train_xgboost, {"early_stopping_rounds": 7}, 7, True),
        (XGBoostLoop(), train_xgboost, {"callbacks": [xgboost.callback.LearningRateScheduler([1, 1])]}, None, False),
        (LightGBMLoop(), fit_lightgbm, {"callbacks": [lightgbm.early_stopping(7)]}, 7, True),
        (LightGBMLoop(), fit_lightgbm, {"n_iter_no_change": 7}, 7, True),
        (LightGBMLoop(), fit_lightgbm, {"callbacks": [lightgbm.reset_parameter(learning_rate=[1, 1])]}, None, False),
        (
            KerasLoop(),
            fit_keras,
            {"callbacks": [keras.callbacks.EarlyStopping(patience=3)], "validation_freq": 2, "epochs": 2},
            6,
            True,
        ),
        (KerasLoop(), fit_keras, {"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, None, False),
        (KerasLoop(), fit_keras, {"learning_rate": CustomSchedule()}, None, False),
        (KerasLoop(), fit_keras, {"learning_rate": keras.optimizers.schedules.CosineDecay(0.1, 9)}, None, False),
        (LightningLoop(), fit_lightning, {"callbacks": [pl.callbacks.EarlyStopping("val_loss")]}, 3, True),
        (
            LightningLoop(),
            fit_lightning,
            {
                "callbacks": [pl.callbacks.EarlyStopping("val_loss")],
                "train_loader": create_loader(2),
                "val_check_interval": 0.5,
            },
            1.5,
            True,
        ),
        (LightningLoop(), fit_lightning, {"module_class": ScheduledModule}, None, False),
        (LightningLoop(), fit_lightning, {"module_class": SelfSchedulingModule}, None, False),
        (LightningLoop(), fit_lightning, {"callbacks": [CustomLightningCallback()]}, None, False),
        (SolverLoop(), fit_lvq, {"solver_type": "adam"}, None, True),
        (SolverLoop(), fit_lvq, {}, None, False),
    ],
)
def test_patience_and_constant_rate(loop, fit_model, fit_options, expected_patience, is_constant):
    context = get_context(loop, lambda adapter: fit_model(adapter, **fit_options))
    assert (context.early_stopping_patience, context.has_constant_rate) == (expected_patience, is_constant)


def test_rate_is_not_constant_if_later_fits_continue_the_run():
    assert not get_context(KerasLoop(), fit_keras, max_epochs=9, rule=Plateau(9)).has_constant_rate
