"""The script that wrote the files in this directory, with the `src/` and `tests/` of 6b7993d."""

import json
import math
import pickle
import warnings
from pathlib import Path

from support.stored import describe_callback, describe_sweep

import cutoff.sweep.liveness
from cutoff import Plateau, Run, Sweep, Watcher, lvq

warnings.simplefilter("ignore")
cutoff.sweep.liveness._get_machine_id = lambda: ""  # The process ids must mean nothing to a reader.
expected = {}


def save_pickle(name, value):
    Path(f"{name}.pickle").write_bytes(pickle.dumps(value))


def train_run(run, limit, epochs=range(1, 11)):
    with run:
        for epoch in epochs:
            if run.report(epoch, round(limit * (1 - math.exp(-epoch / 2)), 4), checkpoint=f"s3://{run.key}/{epoch}"):
                break


def fill_sweep(sweep):
    train_run(sweep.run("stale"), 0.1)
    train_run(sweep.run("relaunched"), 0.2)
    train_run(sweep.run("relaunched"), 0.8)
    train_run(sweep.run(params={"lr": 0.1}), 0.95)
    train_run(sweep.run(params={"lr": 0.2}), 0.1)
    train_run(sweep.run("forgotten"), 0.99)
    sweep.forget("forgotten")
    interrupted = sweep.run("resumed", grace=10)
    interrupted.report(1, 0.3)
    interrupted.close(aborted=True)
    train_run(sweep.run("resumed", grace=10), 0.9, range(2, 11))
    return sweep


for name, directory in ("directory", "directory"), ("memory", None):
    sweep = fill_sweep(Sweep(directory, monitor="val_accuracy", max_epochs=10, verbose=False))
    expected[name] = describe_sweep(sweep)
    sweep.folder = directory and Path(directory)  # The pickle must open wherever a test copies the directory.
    save_pickle(f"sweep_{name}", sweep)
save_pickle("summaries", sweep.ranking)

run = Run(Plateau(3), mode="max")
watcher = Watcher("val_accuracy", rule=Plateau(3))
watcher.begin(horizon=8)
for epoch, value in enumerate([0.5, 0.6, 0.55], 1):
    run.report(epoch, value)
    watcher.observe(epoch, {"val_accuracy": value})
save_pickle("run", run)
save_pickle("watcher", watcher)
expected |= {"run": run.state_dict(), "watcher": describe_callback(watcher), "watcher_state": watcher.state_dict()}

save_pickle("glvq", lvq.GLVQ(max_iter=3, random_state=0).fit([[0.0], [0.1], [1.0], [1.1]], [0, 0, 1, 1]))
Path("expected.json").write_text(json.dumps(expected) + "\n")
