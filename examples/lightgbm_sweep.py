"""A sweep with `lightgbm.cv`."""

import lightgbm
from sklearn.datasets import make_friedman1
from sklearn.model_selection import ParameterSampler

import cutoff
from cutoff_adapters.lightgbm import CutoffCallback

data = lightgbm.Dataset(*make_friedman1(1000, noise=1, random_state=0), free_raw_data=False)
base_params = {"objective": "regression", "num_threads": 1, "verbosity": -1}
sweep = cutoff.Sweep(monitor="l2")
space = {"learning_rate": [0.003, 0.03, 0.1, 1], "num_leaves": [2, 8, 32]}

for params in ParameterSampler(space, 10, random_state=0):
    lightgbm.cv(base_params | params, data, 150, nfold=3, stratified=False, callbacks=[CutoffCallback(sweep=sweep)])

best_params = {key: sweep.best.params[key] for key in space}
best_model = lightgbm.train(base_params | best_params, data, int(sweep.best.best_epoch))
print(f"Best: {sweep.best.name} with {sweep.best.best_value:.3f}. Rounds saved: {sweep.epochs_saved:g}.")
