"""An Optuna search with cutoff in place of MedianPruner."""

import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from cutoff_adapters.optuna import CutoffPruner

EPOCHS = 20

X, y = load_digits(return_X_y=True)
X, X_val, y, y_val = train_test_split(X / 16, y, random_state=0)


def objective(trial):
    model = MLPClassifier((32,), learning_rate_init=trial.suggest_float("rate", 1e-5, 1, log=True), random_state=0)
    for step in range(EPOCHS):
        accuracy = model.partial_fit(X, y, classes=range(10)).score(X_val, y_val)
        trial.report(accuracy, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


sampler, pruner = optuna.samplers.TPESampler(seed=0), CutoffPruner(max_epochs=EPOCHS)
study = optuna.create_study(study_name="digits", direction="maximize", sampler=sampler, pruner=pruner)
study.optimize(objective, n_trials=15)
print(f"Best: {study.best_params} with {study.best_value:.3f}.")
