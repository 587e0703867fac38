"""Keras with its progress bar."""

import argparse

import keras
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--epochs", type=int)
options = parser.parse_args()

X, y = load_digits(return_X_y=True)
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, "softmax")])
model.compile(keras.optimizers.Adam(options.lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
log = keras.callbacks.CSVLogger("history.csv")
model.fit(X[:600] / 16, y[:600], validation_split=0.2, epochs=options.epochs, callbacks=[log])
