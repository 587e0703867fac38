"""A model that overfits within a few epochs, trained in each framework with its default settings.

`train_model(output_directory, options, scenario)` returns the validation losses by epoch, and the final model's loss.
`options` are the callback's, or None for a fit without it. `scenario` is one of the framework's `scenarios`.
"""

import contextlib

import numpy as np
from support.loops import InjectedError

EPOCHS = 14
PATIENCE = 2
CRASH_EPOCH = 4

_rng = np.random.default_rng(0)
X = _rng.normal(size=(32, 4)).astype("float32")
Y = X.sum(1, keepdims=True)
Y_VAL = Y / 2  # The predictions cross these targets as they converge to `Y`.


class KerasFit:
    scenarios = ("defaults", "early stopping", "sparse validation", "mixed precision", "resumed")

    def train_model(self, output_directory, options, scenario):
        import keras

        from cutoff_adapters.keras import CutoffCallback

        losses = {}
        pending_crashes = [CRASH_EPOCH] * (scenario == "resumed")

        def crash_if_pending(epoch, logs):
            if epoch + 1 in pending_crashes:
                raise InjectedError(pending_crashes.pop())

        def record_loss(epoch, logs):
            if "val_loss" in logs:
                losses[epoch + 1] = logs["val_loss"]

        is_mixed_precision = scenario == "mixed precision"
        dense = keras.layers.Dense(1, kernel_initializer="zeros", dtype="mixed_float16" if is_mixed_precision else None)
        model = keras.Sequential([keras.Input((4,)), dense])
        optimizer = keras.optimizers.SGD(0.07)
        model.compile(keras.optimizers.LossScaleOptimizer(optimizer, 8.0) if is_mixed_precision else optimizer, "mse")
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=crash_if_pending, on_epoch_end=record_loss)]
        if scenario == "resumed":
            callbacks.append(keras.callbacks.BackupAndRestore(output_directory / "backup"))
        if scenario == "early stopping":
            callbacks.append(keras.callbacks.EarlyStopping(patience=PATIENCE, restore_best_weights=True))
        callbacks += [] if options is None else [CutoffCallback(restore_best_weights=True, **options)]
        eval_interval = 2 if scenario == "sparse validation" else 1
        for _ in range(1 + len(pending_crashes)):
            with contextlib.suppress(InjectedError):
                model.fit(
                    X, Y, validation_data=(X, Y_VAL), validation_freq=eval_interval, epochs=EPOCHS, callbacks=callbacks
                )
        return losses, model.evaluate(X, Y_VAL)


class LightningFit:
    scenarios = KerasFit.scenarios

    def train_model(self, output_directory, options, scenario):
        import lightning.pytorch as pl
        import torch

        from cutoff_adapters.lightning import CutoffCallback

        losses = {}
        pending_crashes = [CRASH_EPOCH] * (scenario == "resumed")

        class Linear(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(4, 1))

            def training_step(self, batch):
                if self.current_epoch + 1 in pending_crashes:
                    raise InjectedError(pending_crashes.pop())
                return ((batch[0] @ self.weight - batch[1]) ** 2).mean()

            def validation_step(self, batch):
                loss = ((batch[0] @ self.weight - batch[1]) ** 2).mean()
                self.log("val_loss", loss)
                if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
                    losses[self.current_epoch + 1] = loss.item()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.07)

        train_data, val_data = (torch.utils.data.DataLoader(list(zip(X, y, strict=True)), 32) for y in (Y, Y_VAL))
        trainer_options = {
            "sparse validation": {"check_val_every_n_epoch": 2},
            "mixed precision": {"precision": "bf16-mixed"},
        }.get(scenario, {})
        for _ in range(1 + len(pending_crashes)):
            callbacks = [pl.callbacks.EarlyStopping("val_loss", patience=PATIENCE)] * (scenario == "early stopping")
            callbacks += [] if options is None else [CutoffCallback(restore_best_weights=True, **options)]
            module = Linear()
            trainer = pl.Trainer(
                max_epochs=EPOCHS, default_root_dir=output_directory, callbacks=callbacks, **trainer_options
            )
            with contextlib.suppress(InjectedError):
                trainer.fit(module, train_data, val_data, ckpt_path=next(output_directory.rglob("*.ckpt"), None))
        return losses, trainer.validate(module, val_data)[0]["val_loss"]


class TransformersFit:
    scenarios = KerasFit.scenarios

    def train_model(self, output_directory, options, scenario):
        import torch
        import transformers

        from cutoff_adapters.transformers import CutoffCallback

        pending_crashes = [CRASH_EPOCH] * (scenario == "resumed")

        class Linear(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(4, 1))

            def forward(self, x, labels):
                if self.training and trainer.state.global_step + 1 in pending_crashes:
                    raise InjectedError(pending_crashes.pop())
                return {"loss": ((x @ self.weight - labels) ** 2).mean()}

        train_data, val_data = ([{"x": x, "labels": label} for x, label in zip(X, y, strict=True)] for y in (Y, Y_VAL))
        eval_interval = 2 if scenario == "sparse validation" else 1
        training_options = {"num_train_epochs": EPOCHS, "per_device_train_batch_size": 32, "learning_rate": 0.13}
        checkpoint_options = {
            "eval_strategy": "steps",
            "eval_steps": eval_interval,
            "save_steps": eval_interval,
            "load_best_model_at_end": True,
        }
        arguments = transformers.TrainingArguments(
            output_directory, use_cpu=True, bf16=scenario == "mixed precision", **training_options, **checkpoint_options
        )
        for attempt in range(1 + len(pending_crashes)):
            callbacks = [transformers.EarlyStoppingCallback(PATIENCE)] * (scenario == "early stopping")
            callbacks += [] if options is None else [CutoffCallback(**options)]
            trainer = transformers.Trainer(
                Linear(), arguments, train_dataset=train_data, eval_dataset=val_data, callbacks=callbacks
            )
            with contextlib.suppress(InjectedError):
                trainer.train(resume_from_checkpoint=attempt > 0)
        losses = {entry["step"]: entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry}
        return losses, trainer.evaluate()["eval_loss"]


class XGBoostFit:
    scenarios = ("defaults", "early stopping")

    def train_model(self, output_directory, options, scenario):
        import xgboost

        from cutoff_adapters.xgboost import CutoffCallback

        model = xgboost.XGBRegressor(
            n_estimators=EPOCHS,
            learning_rate=0.2,
            early_stopping_rounds=PATIENCE if scenario == "early stopping" else None,
            callbacks=None if options is None else [CutoffCallback(**options)],
        )
        model.fit(X, Y, eval_set=[(X, Y_VAL)])
        return dict(enumerate(model.evals_result()["validation_0"]["rmse"], 1)), compute_mean_squared_error(
            model
        ) ** 0.5


class LightGBMFit:
    scenarios = XGBoostFit.scenarios

    def train_model(self, output_directory, options, scenario):
        import lightgbm

        from cutoff_adapters.lightgbm import CutoffCallback

        callbacks = [lightgbm.early_stopping(PATIENCE)] * (scenario == "early stopping")
        callbacks += [] if options is None else [CutoffCallback(**options)]
        model = lightgbm.LGBMRegressor(n_estimators=EPOCHS, learning_rate=0.2, min_child_samples=2)
        model.fit(X, Y[:, 0], eval_X=X, eval_y=Y_VAL[:, 0], callbacks=callbacks)
        return dict(enumerate(model.evals_result_["valid_0"]["l2"], 1)), compute_mean_squared_error(model)


def compute_mean_squared_error(model):
    return float(np.mean((model.predict(X) - Y_VAL[:, 0]) ** 2))


FRAMEWORKS = [KerasFit(), LightningFit(), TransformersFit(), XGBoostFit(), LightGBMFit()]
