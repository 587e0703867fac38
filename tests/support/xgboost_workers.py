"""Run by the boosting tests: two XGBoost workers on loopback, each with half of the data."""

import json
import multiprocessing
from pathlib import Path

import xgboost
from sklearn.datasets import make_classification
from xgboost.tracker import RabitTracker

from cutoff import Plateau
from cutoff_adapters.xgboost import CutoffCallback


def run_worker(arguments):
    X, y = make_classification(400, 6, flip_y=0.3, random_state=0)
    with xgboost.collective.CommunicatorContext(**arguments):
        rank = xgboost.collective.get_rank()
        train_set, val_set = (xgboost.DMatrix(X[offset::4], y[offset::4], nthread=1) for offset in (rank, rank + 2))
        callback = CutoffCallback(sweep="runs", rule=Plateau(3))
        params = {"objective": "binary:logistic", "nthread": 1}
        model = xgboost.train(params, train_set, 50, evals=[(val_set, "val")], callbacks=[callback], verbose_eval=False)
        outcome = {"stop": callback.decision.epoch, "rounds": model.num_boosted_rounds()}
        Path(f"rank{rank}.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    tracker = RabitTracker(host_ip="127.0.0.1", n_workers=2)
    tracker.start()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(run_worker, [tracker.worker_args()] * 2, chunksize=1)
    tracker.wait_for()
