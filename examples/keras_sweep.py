"""A sweep over learning rates in Keras, on any backend. It saves each run's best model under `models/`."""

import keras
from sklearn.datasets import load_digits

import cutoff
from cutoff_adapters.keras import CutoffCallback

X, y = load_digits(return_X_y=True)
sweep = cutoff.Sweep(monitor="val_accuracy")  # Pass a directory to share it between processes.

for learning_rate in 0.03, 0.01, 0.1, 0.00001, 3.0:
    keras.utils.set_random_seed(0)
    layers = [keras.Input((64,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    path = f"models/{learning_rate}.keras"
    checkpoint = keras.callbacks.ModelCheckpoint(path, monitor="val_accuracy", save_best_only=True)
    callbacks = [CutoffCallback(sweep=sweep), checkpoint]
    model.fit(X / 16, y, validation_split=0.25, epochs=12, batch_size=512, callbacks=callbacks, verbose=0)

best_model = keras.saving.load_model(sweep.best.checkpoint)
print(f"Best: {sweep.best.name} with {sweep.best.best_value:.3f}. Epochs saved: {sweep.epochs_saved:g}.")
