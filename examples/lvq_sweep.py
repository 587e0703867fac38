"""A sweep over step sizes and ranks with the bundled GMLVQ."""

from sklearn.datasets import load_digits
from sklearn.model_selection import ParameterSampler, train_test_split

import cutoff
from cutoff.lvq import GMLVQ
from cutoff_adapters.solver import CutoffCallback

X, y = load_digits(return_X_y=True)
X, X_val, y, y_val = train_test_split(X / 16, y, random_state=0)
sweep = cutoff.Sweep(monitor="val_accuracy")
space = {"step_size": [0.0001, 0.001, 0.01, 0.1, 1.0], "rank": [2, 4, 16, 32]}

for params in ParameterSampler(space, 12, random_state=0):
    solver_params = {"max_runs": 30, "step_size": params["step_size"], "callback": CutoffCallback(sweep=sweep)}
    model = GMLVQ(relevance_n_components=params["rank"], solver_params=solver_params, random_state=0)
    model.fit(X, y, X_val=X_val, y_val=y_val)

print(f"Best: {sweep.best.name} with {sweep.best.best_value:.3f}. Epochs saved: {sweep.epochs_saved:g}.")
