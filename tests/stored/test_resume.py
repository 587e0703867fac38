"""A run resumes from the checkpoints and pickles of every release."""

import json
import pickle
from pathlib import Path

import pytest
from support.lightning_modules import CurveModule, fit_module
from support.loops import TransformersLoop

from cutoff import Plateau
from cutoff_adapters.lightning import CutoffCallback

CURVE = [0.5, 0.6] + [0.55] * 6
pytestmark = pytest.mark.parametrize("directory", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)


@pytest.mark.parametrize("name", ["running", "stopped"])
def test_lightning_checkpoint_gives_the_same_stop_and_the_best_weights(directory, name):
    module = CurveModule(CURVE)
    callback = CutoffCallback(rule=Plateau(3), restore_best_weights=True)
    trainer = fit_module(module, callback, max_epochs=8, ckpt_path=directory / f"lightning_{name}.ckpt")
    assert (trainer.current_epoch, callback.decision.epoch, callback.stopped, module.weight.item()) == (5, 5, True, 2)


def test_transformers_checkpoint_gives_the_same_stop(directory, tmp_path):
    loop = TransformersLoop()
    loop.build_trainer(loop.create_adapter(rule=Plateau(99)), [0.0] * 3, tmp_path, save_strategy="epoch").train()
    path = tmp_path / "checkpoint-3" / "trainer_state.json"
    state = json.loads(path.read_text())
    state["stateful_callbacks"] |= json.loads((directory / "transformers_state.json").read_text())
    path.write_text(json.dumps(state))
    callback = loop.create_adapter(monitor=None, rule=Plateau(3))
    assert loop.build_trainer(callback, CURVE, tmp_path).train(str(path.parent)).global_step == 5
    assert callback.best_value == 0.6


def test_watcher_continues_its_fit(directory):
    watcher = pickle.loads((directory / "watcher.pickle").read_bytes())
    watcher.begin(horizon=8, resume=True)
    assert [watcher.observe(epoch, {"val_accuracy": 0.55}) for epoch in (4, 5)] == [False, True]


@pytest.mark.parametrize("name", ["run_running", "run_stopped"])
def test_run_gives_the_same_stop(directory, name):
    run = pickle.loads((directory / f"{name}.pickle").read_bytes())
    assert [run.report(epoch, 0.55).epoch for epoch in (4, 5)][-1] == 5
    assert (run.state, run.decision.cause, run.best_value) == ("cut", "rule", 0.6)
