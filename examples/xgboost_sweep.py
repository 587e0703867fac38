"""A five-fold search with XGBoost's scikit-learn wrapper, combined with XGBoost's own early stopping."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from xgboost import XGBRegressor

import cutoff
from cutoff_adapters.xgboost import CutoffCallback

X, X_val, y, y_val = train_test_split(*make_friedman1(600, 5, noise=1, random_state=0), random_state=0)
sweep = cutoff.Sweep(monitor="rmse")  # Pass a directory to search with n_jobs.
model = XGBRegressor(n_estimators=1000, early_stopping_rounds=20, n_jobs=1, callbacks=[CutoffCallback(sweep=sweep)])

space = {"learning_rate": [0.01, 0.1, 0.3, 1.0], "max_depth": [1, 3, 6]}
search = RandomizedSearchCV(model, space, n_iter=8, cv=5, random_state=0)
search.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)

best_model = search.best_estimator_
print(f"Best: {search.best_params_} with {search.best_score_:.3f}. Rounds saved: about {sweep.epochs_saved:g}.")
