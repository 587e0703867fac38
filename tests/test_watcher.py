import json
import math
import os

import pytest

from cutoff import ACT, CutoffWarning, Plateau, Sweep, Watcher
from cutoff.metric import select_default_metric


def observe_values(watcher, values, start=1):
    """Pass `values` to `observe` from epoch `start`, and return the stop epoch or None."""
    reports = enumerate(values, start)
    return next((epoch for epoch, value in reports if watcher.observe(epoch, {"val_accuracy": value})), None)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["val_loss", "val_acc"], "val_acc"),
        (["val_loss", "val_accuracy", "val_top_5_accuracy"], "val_accuracy"),
        (["val_loss", "val_auc"], "val_loss"),
        (["val_a_loss", "val_loss", "val_a_accuracy", "val_b_accuracy"], "val_loss"),
        (["val_rmse", "lr"], "val_rmse"),
    ],
)
def test_default_metric(names, expected):
    assert select_default_metric(names, None) == expected


@pytest.mark.parametrize("names", [[], ["val_score"], ["val_auc", "val_rmse"], ["a_loss", "b_loss"]])
def test_ambiguous_default_metric_raises(names):
    with pytest.raises(ValueError, match="pass monitor"):
        select_default_metric(names, None)


@pytest.mark.parametrize("sweep_options", [{"mode": "min"}, {"monitor": "val_loss"}])
def test_default_metric_follows_the_sweep(sweep_options, tmp_path):
    for sweep in Sweep(**sweep_options), Sweep(tmp_path, **sweep_options).folder:
        watcher = Watcher(sweep=sweep)
        watcher.begin(horizon=9)
        watcher.observe(1, {"val_loss": 1.0, "val_accuracy": 0.5})
        assert watcher.watched == "val_loss"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"monitor": ACT(10)}, TypeError, "Give a rule as rule="),
        ({"sweep": True}, TypeError, "sweep must be a directory"),
        ({"sweep": ""}, TypeError, "sweep must be a directory"),
        ({"rule": "act"}, TypeError, "rule must be"),
        ({"strictness": "careful"}, ValueError, "pass sweep"),
        ({"max_epochs": 0}, ValueError, "max_epochs must be"),
        ({"sweep": "runs", "name": ""}, ValueError, "cannot be empty"),
        ({"monitor": "val_score"}, ValueError, "pass mode"),
        ({"monitor": "val_loss", "rule": ACT(10)}, ValueError, "ACT needs an accuracy"),
    ],
)
def test_invalid_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        Watcher(**options)


@pytest.mark.parametrize(
    ("monitor", "horizon", "message"), [(None, None, "pass max_epochs"), ("val_score", 9, "pass mode")]
)
def test_missing_option_for_a_new_directory_raises_before_training(monitor, horizon, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        Watcher(monitor, sweep=tmp_path / "runs").begin(horizon=horizon)


def test_unwritable_directory_raises_before_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="choose a writable directory"):
        Watcher(sweep=tmp_path / "file" / "runs").begin(horizon=9)


def test_inferred_class_count_applies_only_to_an_accuracy():
    class TenClassWatcher(Watcher):
        def count_classes(self, monitor):
            return 10

    for monitor, expected_stop in ("val_accuracy", False), ("val_auc", True):
        watcher = TenClassWatcher(monitor)
        watcher.begin(horizon=9)
        assert any(watcher.training.report_value(epoch, 0.95) for epoch in range(1, 10)) == expected_stop


def test_relative_directory_is_resolved_in_the_constructor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    watcher = Watcher(sweep="runs")
    os.mkdir("subdirectory")
    monkeypatch.chdir("subdirectory")
    watcher.begin(horizon=9)
    observe_values(watcher, [0.5])
    assert len(Sweep(tmp_path / "runs").runs) == 1


def test_stop_prints_one_message_with_control_characters_escaped(capsys):
    for verbose in True, False:
        watcher = Watcher(rule=ACT(10), name="\x1b[2J", dry_run=True, verbose=verbose)
        watcher.begin(horizon=None)
        observe_values(watcher, [0.1] * 3)
    assert capsys.readouterr().out == f"cutoff, 'val_accuracy' of run '\\x1b[2J': {watcher.decision}\n"


def test_duplicate_epochs_and_missing_values_are_ignored():
    watcher = Watcher("val_accuracy", rule=ACT(10))
    watcher.begin(horizon=None)
    assert not any(
        [
            watcher.training.report_value(0, 0.0),
            watcher.training.report_value(1, 0.9),
            watcher.training.report_value(1, 0.0),
            watcher.observe(2, {}),
        ]
    )
    assert watcher.decision.epoch == 1
    assert watcher.training.report_value(3, math.nan)


def test_fit_without_its_metric_warns():
    watcher = Watcher()
    watcher.begin(horizon=9)
    with pytest.warns(CutoffWarning, match="never saw a validation metric"):
        watcher.end()


def test_state_dict_is_json_serializable_and_versioned():
    first, second = (Watcher(rule=Plateau(3)) for _ in range(2))
    assert first.state_dict() == {}
    first.begin(horizon=9)
    observe_values(first, [0.5, 0.5])
    state = json.loads(json.dumps(first.state_dict()))
    second.load_state_dict(state)
    second.begin(horizon=9, resume=True)
    assert observe_values(second, [0.5] * 5, start=3) == 4
    with pytest.raises(ValueError, match="has format 99"):
        second.load_state_dict(state | {"format": 99})


def test_state_of_another_metric_is_ignored():
    first = Watcher("val_accuracy", rule=ACT(10))
    second = Watcher("val_loss")
    first.begin(horizon=9)
    observe_values(first, [0.1])
    second.load_state_dict(first.state_dict())
    second.begin(horizon=9, resume=True)
    assert second.decision is None


def test_default_rule_can_stop_a_single_epoch_with_many_evaluations():
    watcher = Watcher("val_loss")
    watcher.begin(horizon=1)
    assert next(step for step in range(1, 31) if watcher.training.report_value(step / 30, 2.0)) == 11
