"""Run by the Keras tests: the README's sweep in two processes, first with the labels among the features."""

import multiprocessing

import keras
import numpy as np
import torch._dynamo  # noqa: F401  # Keras imports it at the first fit, which would be once in each fork.

from cutoff_adapters.keras import CutoffCallback


def run_sweep(has_leakage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)).astype("float32")
    y = (X[:, 0] + rng.normal(size=300) > 0).astype(int)
    if has_leakage:
        X[:, 3] = 6 * y - 3
    for learning_rate in (0.03, 0.0001, 0.1, 1.0):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
        model.compile(keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.fit(X, y, validation_split=0.2, epochs=12, batch_size=80, callbacks=[CutoffCallback(sweep="runs")])


if __name__ == "__main__":
    for has_leakage in True, False:
        process = multiprocessing.get_context("fork").Process(
            target=run_sweep, args=[has_leakage]
        )  # Keras is imported once.
        process.start()
        process.join()
        assert process.exitcode == 0
