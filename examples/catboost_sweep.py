"""A sweep with CatBoost, which keeps the trees up to its best round by itself."""

from catboost import CatBoostRegressor
from sklearn.datasets import make_friedman1
from sklearn.model_selection import ParameterSampler, train_test_split

import cutoff
from cutoff_adapters.catboost import CutoffCallback

X, X_val, y, y_val = train_test_split(*make_friedman1(1000, noise=1, random_state=0), random_state=0)
sweep = cutoff.Sweep(monitor="RMSE")
space = {"learning_rate": [0.003, 0.03, 0.1, 1], "depth": [1, 3, 5]}

for index, params in enumerate(ParameterSampler(space, 8, random_state=0)):
    callback = CutoffCallback(sweep=sweep)
    model = CatBoostRegressor(iterations=150, thread_count=1, verbose=False, **params)
    model.fit(X, y, eval_set=(X_val, y_val), callbacks=[callback])
    model.save_model(f"model-{index}.cbm")
    callback.checkpoint = f"model-{index}.cbm"

best_model = CatBoostRegressor().load_model(sweep.best.checkpoint)
print(f"Best: {sweep.best.name} with {best_model.tree_count_} trees. Rounds saved: {sweep.epochs_saved:g}.")
