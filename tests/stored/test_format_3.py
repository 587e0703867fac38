"""Everything that was stored in format 3 opens whole. Never rewrite the files in `format_3`."""

import json
import pickle
import shutil
from pathlib import Path

from support.stored import describe_callback, describe_run, describe_sweep, normalize_json

from cutoff import Plateau, Run, Sweep, Watcher

FIXTURE_DIRECTORY = Path(__file__).with_name("format_3")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


def load_pickle(name):
    return pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


def test_sweeps_have_the_same_runs(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE_DIRECTORY / "directory", tmp_path / "directory", copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    assert normalize_json(describe_sweep(Sweep("directory"))) == EXPECTED["directory"]
    for name in "directory", "memory":
        assert normalize_json(describe_sweep(load_pickle(f"sweep_{name}"))) == EXPECTED[name]
    assert normalize_json(list(map(describe_run, load_pickle("summaries")))) == EXPECTED["memory"]["ranking"]


def test_run_and_its_state_give_the_same_stop():
    restored = Run(Plateau(3), mode="max")
    restored.load_state_dict(EXPECTED["run"])
    for run in load_pickle("run"), restored:
        assert [run.report(epoch, 0.55).stop for epoch in (4, 5)] == [False, True]


def test_watcher_and_its_state_give_the_same_stop():
    unpickled = load_pickle("watcher")
    assert normalize_json(describe_callback(unpickled)) == EXPECTED["watcher"]
    restored = Watcher("val_accuracy", rule=Plateau(3))
    restored.load_state_dict(EXPECTED["watcher_state"])
    for watcher in unpickled, restored:
        watcher.begin(horizon=8, resume=True)
        assert [watcher.observe(epoch, {"val_accuracy": 0.55}) for epoch in (4, 5)] == [False, True]


def test_lvq_model_predicts():
    assert load_pickle("glvq").predict([[0.2], [0.9]]).tolist() == [0, 1]
