"""Run by the Keras tests on the tensorflow backend. It writes three KerasTuner sweeps in the working directory."""

import copy
import pickle

import keras
import keras_tuner
import numpy as np
from support.loops import KerasLoop, X, Y

from cutoff import ACT
from cutoff_adapters.keras import CutoffCallback

assert keras.backend.backend() == "tensorflow"

loop = KerasLoop()
callback = CutoffCallback(restore_best_weights=True)
model = loop.build_model()
weights_by_epoch = []
weight_recorder = keras.callbacks.LambdaCallback(
    on_epoch_end=lambda *_: weights_by_epoch.append(model.get_weights()[0])
)
assert loop.fit_curve(callback, [0.1, 0.12] + [0.11] * 7, model=model, callbacks=[weight_recorder]) == 5
assert callback.decision.threshold == ACT(10).threshold(5)
assert np.array_equal(model.get_weights()[0], weights_by_epoch[1])
assert pickle.loads(pickle.dumps(callback)).decision == copy.deepcopy(callback).decision == callback.decision


class RegressionHyperModel(keras_tuner.HyperModel):
    """Two trials learn, the second one faster, and the others have a learning rate of 0."""

    learning_rates = iter([0.1, 0.15] + [0.0] * 20)
    metrics = None

    def build(self, hp):
        hp.Float("unused", 0, 1)
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])

    def fit(self, hp, model, *args, **kwargs):
        model.compile(keras.optimizers.SGD(next(self.learning_rates)), "mse", metrics=self.metrics, run_eagerly=True)
        return model.fit(*args, **kwargs)


fit_options = {"x": X, "y": X[:, 0] + Y / 10, "batch_size": 40, "verbose": 0}
fit_options["validation_data"] = fit_options["x"], fit_options["y"]
tuner = keras_tuner.RandomSearch(RegressionHyperModel(), "val_loss", max_trials=3, seed=0, project_name="a")
tuner.search(epochs=12, callbacks=[CutoffCallback(sweep="random")], **fit_options)
tuner = keras_tuner.Hyperband(RegressionHyperModel(), "val_loss", max_epochs=3, seed=0, project_name="b")
tuner.search(callbacks=[CutoffCallback(sweep="hyperband")], **fit_options)
RegressionHyperModel.metrics = ["binary_accuracy"]
tuner = keras_tuner.RandomSearch(RegressionHyperModel(), "val_loss", 2, executions_per_trial=2, project_name="c")
tuner.search(epochs=1, callbacks=[CutoffCallback(sweep="executions", name="ignored")], **fit_options)
