"""A Ray Tune search with cutoff in place of ASHAScheduler, on a local Ray instance."""

import os
import tempfile
from pathlib import Path

# Ray reads these when it is imported: listen on loopback only, and send no usage statistics.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

import numpy as np
import ray
from ray import tune

from cutoff_adapters.ray import CutoffScheduler


def train_model(config):
    """Fit a linear model by gradient descent."""
    rng = np.random.default_rng(0)
    X, X_val, true_weights = rng.normal(size=(200, 10)), rng.normal(size=(100, 10)), rng.normal(size=10)
    weights = np.zeros(10)
    while True:  # The scheduler ends every trial at max_epochs.
        weights -= config["rate"] * X.T @ (X @ (weights - true_weights)) / len(X)
        tune.report({"val_loss": float(np.mean((X_val @ (weights - true_weights)) ** 2))})


with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home_directory:
    # Without this file in HOME, or with a TPU, Ray probes cloud metadata services at start-up.
    os.environ["HOME"] = home_directory
    Path(home_directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    ray.init(address="local", num_cpus=1, resources={"TPU": 0}, include_dashboard=False, _temp_dir=home_directory)
    results = tune.Tuner(
        train_model,
        param_space={"rate": tune.grid_search([0.3, 0.5, 0.2, 0.001, 0.4, 0.01])},
        tune_config=tune.TuneConfig(
            metric="val_loss", mode="min", scheduler=CutoffScheduler(max_epochs=20), reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=home_directory, verbose=0),
    ).fit()
    best = results.get_best_result()
    ray.shutdown()

print(f"Best: {best.config} with {best.metrics['val_loss']:.3g}.")
