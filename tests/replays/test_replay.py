"""A replay makes the same decisions as a live sweep, and derives its outcomes from them."""

import json
import math
import multiprocessing.connection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cutoff
from cutoff.errors import ParameterError
from cutoff.replays import Setting, parallel
from cutoff.replays.workers import simulate_workers

DATA = Path(__file__).parents[1] / "logs" / "data"
# Cuts every run that is below 0.5 from epoch 2 on, regardless of the sweep's default rule.
THRESHOLD_RULE = cutoff.Threshold(lambda epoch: 0.5 if epoch >= 2 else None)


@pytest.fixture(scope="module")
def values():
    rng = np.random.default_rng(0)
    limits, rates = rng.uniform(0.2, 0.95, (2, 30, 1))
    return limits * (1 - np.exp(-rates * np.arange(1, 21))) + rng.uniform(0, 0.01, (30, 20))


def run_live_sweep(values, workers, **options):
    """Return the number of epochs that each run trains in a live sweep with round-robin `workers`."""
    sweep = cutoff.Sweep(mode="max", max_epochs=values.shape[1], **options)
    queue, slots, trained = list(range(len(values))), [None] * workers, [0] * len(values)
    while queue or any(slots):
        for slot in range(workers):
            if slots[slot] is None and queue:
                slots[slot] = queue.pop(0), sweep.run()
            if slots[slot] is not None:
                index, run = slots[slot]
                trained[index] += 1
                if run.report(trained[index], values[index, trained[index] - 1]) or trained[index] == values.shape[1]:
                    run.close()
                    slots[slot] = None
    return trained


@pytest.mark.parametrize("workers", [1, 4, 100])
def test_each_strictness_matches_live_sweep(values, workers):
    result = cutoff.replay(values, mode="max", workers=workers, strictness=0.7, orders=0)
    assert {run.name: run.epochs_trained for run in result.runs} == dict(
        zip(map(str, range(30)), run_live_sweep(values, workers, strictness=0.7), strict=True)
    )
    assert result.outcome.epochs_saved > 0
    for name in ("careful", "balanced", "aggressive"):
        assert result.settings[name].logged.epochs_saved == values.size - sum(
            run_live_sweep(values, workers, strictness=name)
        )


def test_n_classes_adds_act_setting(values):
    misses = values < cutoff.ACT(10).threshold(np.arange(1, 21))
    trained = np.where(misses.any(axis=1), misses.argmax(axis=1) + 1, 20)
    act = cutoff.replay(values, "val_acc", n_classes=10, orders=0).settings["ACT"].logged
    assert act.epochs_saved == values.size - trained.sum()
    assert act.best_value == max(row[:end].max() for row, end in zip(values, trained, strict=True))


@pytest.mark.parametrize(("scale", "n_classes", "note"), [(1, None, "number of classes"), (100, 10, "between 0 and 1")])
def test_note_explains_missing_act_setting(values, scale, n_classes, note):
    result = cutoff.replay(scale * values, "val_acc", n_classes=n_classes, orders=0)
    assert "ACT" not in result.settings and note in result.notes[0]


def test_outcome_when_best_run_is_cut():
    result = cutoff.replay(
        {"late": [0.1, 0.2, 0.3, 0.9], "steady": [0.6, 0.7, 0.7, 0.75]}, mode="max", rule=THRESHOLD_RULE
    )
    outcome = result.outcome
    assert (result.best_run, outcome.best_kept, outcome.best_value) == ("late", False, 0.75)
    assert (outcome.lost, outcome.epochs_saved, outcome.saved) == (pytest.approx(0.15), 2, 0.25)
    assert "'late', is LOST: stopped at epoch 2" in str(result)


def test_decisions_are_independent_of_mode(values):
    maximized, minimized = cutoff.replay(values, "val_acc", orders=2), cutoff.replay(-values, "val_loss", orders=2)
    assert [run.epochs_trained for run in maximized.runs] == [run.epochs_trained for run in minimized.runs]
    assert (maximized.best_run, maximized.outcome.best_value) == (minimized.best_run, -minimized.outcome.best_value)


def test_shuffles_are_seeded_and_differ(values):
    def compute_savings(seed):
        return [outcome.saved for outcome in cutoff.replay(values, mode="max", orders=3, seed=seed).setting.shuffled]

    first = compute_savings(0)
    assert first == compute_savings(0) != compute_savings(1) and len(set(first)) > 1


def test_result_is_independent_of_jobs(values, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PARALLEL_RUNS", 0)
    serial, pooled = (cutoff.replay(values, "val_acc", n_classes=10, orders=1, jobs=jobs) for jobs in (1, 2))
    assert serial.to_dict() == pooled.to_dict()


def test_interrupt_terminates_pool_processes(values, monkeypatch):
    def raise_interrupt(completed, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(parallel, "_MIN_PARALLEL_RUNS", 0)
    with pytest.raises(KeyboardInterrupt):
        cutoff.replay(values, mode="max", orders=1000, jobs=2, progress=raise_interrupt)
    sentinels = [process.sentinel for process in multiprocessing.active_children()]
    assert all(multiprocessing.connection.wait([sentinel], timeout=30) for sentinel in sentinels)


def test_run_names_may_equal_metric_names():
    curves = cutoff.read_logs({"hinge": [1, 2], "mse": [2, 3]})
    assert cutoff.replay(curves, "mse", orders=0).best_run == "hinge"


def test_seconds_saved_requires_logged_seconds():
    epochs = np.arange(1.0, 5)
    curves = {"bad": cutoff.Curve(epochs, np.full(4, 0.1), 10 * epochs), "good": cutoff.Curve(epochs, epochs, epochs)}
    result = cutoff.replay(curves, mode="max", rule=THRESHOLD_RULE, orders=0)
    assert (result.seconds_logged, result.outcome.seconds_saved) == (44, 20)
    assert cutoff.replay([[1, 2]], mode="max").outcome.seconds_saved is None


def test_workers_interleave_by_logged_time():
    order = []

    def open_run(index):
        return cutoff.Run(cutoff.Threshold(lambda epoch: order.append((index, epoch))), mode="max")

    epochs = np.array([1.0, 2.0])
    curves = [cutoff.Curve(epochs, epochs, seconds_per_epoch * epochs) for seconds_per_epoch in (10, 1, 6)]
    simulate_workers(dict(enumerate(curves)), open_run, worker_count=2)
    assert order == [(1, 1), (1, 2), (2, 1), (0, 1), (2, 2), (0, 2)]


def test_truncated_logs_are_listed_and_add_no_savings():
    logs = {"short": [0.9, 0.95], "full": [0.96] * 6, "sparse": [None, None, None, 0.97], "nan": [0.98, math.nan]}
    result = cutoff.replay(logs, mode="max")
    assert result.cut_short == ["short"] and "endings are unknown" in result.notes[0]
    assert (result.epochs_logged, result.outcome.epochs_saved) == (14, 0)


def test_max_epochs_truncates_logs(values):
    result = cutoff.replay(values, mode="max", max_epochs=5, orders=0)
    assert (result.epochs_logged, result.cut_short) == (150, [])


def test_resumed_log_is_joined_or_evaluated_from_its_first_epoch():
    joined = cutoff.replay(DATA / "lightning_csv/resumed", "val_acc")
    assert joined.curves["version_0"].epochs.tolist() == list(range(1, 13)) and len(joined.runs) == 1
    late = cutoff.replay(DATA / "lightning_csv/resumed_same_version", "val_acc")
    assert (late.runs[0].curve.epochs[0], late.epochs_logged) == (7, 6) and "begin late" in late.notes[0]


def test_code_creates_replayed_sweep(values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"cutoff": cutoff}
    exec(cutoff.replay(values, 'it\'s "quoted"', mode="min", grace=2, orders=0).code, namespace)
    assert (namespace["sweep"].monitor, namespace["sweep"].mode, namespace["sweep"].max_epochs) == (
        'it\'s "quoted"',
        "min",
        20,
    )


def test_json_has_no_nan_if_every_run_diverged():
    result = cutoff.replay([[math.nan] * 3, [math.inf] * 3], mode="min")
    content = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert content["best_run"] is None and [run["state"] for run in content["runs"]] == ["diverged"] * 2
    assert "No run has a finite value" in str(result)


def test_progress_increases_to_total(values):
    calls = []
    cutoff.replay(values, mode="max", orders=1, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls) and calls[-1] == (180, 180)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": None}, "rise or fall"),
        ({"workers": 0}, "workers"),
        ({"orders": -1}, "orders"),
        ({"strictness": "harsh"}, "strictness"),
        ({"max_epochs": 0.5}, "No run has a value within"),
        ({"n_classes": 1}, "n_classes"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        cutoff.replay([[1, 2], [2, 3]], **{"mode": "max"} | options)


def test_verdict_includes_losses_in_shuffled_orders(values):
    result = cutoff.replay(values, mode="max", orders=0)
    lost = replace(result.outcome, best_kept=False, lost=0.25)
    kept = replace(result.outcome, best_kept=True)
    mixed_result = replace(result, settings={"balanced": Setting("balanced", kept, (kept, lost, lost))})
    assert str(mixed_result).endswith("in the order of the logs, but is LOST in 2 of 3 shuffled orders, by up to 0.25.")
    assert "survives" not in str(mixed_result)


def test_code_qualifies_rule_names(values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule = cutoff.Plateau(5) | cutoff.Target(2)
    namespace = {"cutoff": cutoff}
    exec(cutoff.replay(values[:3], mode="max", rule=rule, orders=0).code, namespace)
    assert namespace["sweep"].options.rule == rule


def build_long_table(runs):
    """Return a table from (columns, values) for each run."""
    return pd.DataFrame(
        [
            columns | {"epoch": epoch, "val_acc": value}
            for columns, curve in runs
            for epoch, value in enumerate(curve, 1)
        ]
    )


@pytest.mark.parametrize("has_epochs_column", [True, False])
def test_each_run_has_its_own_horizon(values, has_epochs_column):
    lengths = [5, 10, 20] * 10
    runs = [
        ({"run": n} | ({"epochs": end} if has_epochs_column else {}), values[n, :end]) for n, end in enumerate(lengths)
    ]
    result = cutoff.replay(build_long_table(runs), "val_acc", orders=0)
    assert [run.max_epochs for run in result.runs] == lengths
    assert result.cut_short == [] and "max_epochs" not in result.code


def test_rule_receives_params_in_every_order():
    recorded_params = []

    @dataclass(frozen=True)
    class RecordingRule(cutoff.Rule):
        needs = cutoff.Needs(peers=True)

        def judge(self, progress):
            recorded_params.append(progress.peers.params)

    runs = [({"run": rate, "lr": rate}, [rate, rate]) for rate in (0.1, 0.2)]
    cutoff.replay(build_long_table(runs), "val_acc", rule=RecordingRule(), orders=1)
    assert len(recorded_params) > 12 and all(params in ({"lr": 0.1}, {"lr": 0.2}) for params in recorded_params)


FOLDS = {0.1: [0.7, 0.72], 0.2: [0.9, 0.3], 0.3: [0.2, 0.2]}


@pytest.mark.parametrize(
    ("columns", "expected_best"),
    [
        (lambda rate, fold: {"run": f"r{rate}", "fold": fold}, "r0.1"),
        (lambda rate, fold: {"run": f"{rate}{fold}", "lr": rate, "seed": fold, "output_dir": fold}, "lr=0.1"),
        (lambda rate, fold: {"run": f"lr{rate}_seed{fold}"}, "lr0.1"),
    ],
)
def test_repeats_are_ranked_by_mean(columns, expected_best):
    runs = [
        (columns(rate, fold), [accuracy / 2, accuracy])
        for rate, accuracies in FOLDS.items()
        for fold, accuracy in enumerate(accuracies)
    ]
    result = cutoff.replay(build_long_table(runs), "val_acc", orders=2)
    assert (result.best_run, result.repeats, len(result.ranking)) == (expected_best, 2, 3)
    assert result.outcome.best_value == pytest.approx(0.71) and "repeats=2" in result.code
    assert cutoff.replay(build_long_table(runs), "val_acc", repeat=False, orders=0).outcome.best_value == 0.9


def test_invalid_repeat_raises():
    runs = [({"run": n, "lr": n}, [0.1, 0.2]) for n in range(2)]
    with pytest.raises(ParameterError, match=r"varies \(lr\), got 'trial'") as error:
        cutoff.replay(build_long_table(runs), "val_acc", repeat="trial")
    assert error.value.parameter == "repeat"


def test_single_value_logs_raise():
    with pytest.raises(cutoff.LogError, match="only one value"):
        cutoff.replay([[1], [2]], mode="max")


def test_runs_with_unique_seeds_are_not_repeats():
    runs = [({"run": n, "lr": n, "seed": n}, [0.1, 0.2]) for n in range(4)]
    assert cutoff.replay(build_long_table(runs), "val_acc", orders=0).repeats is None


def test_skipped_repeats_count_as_saved_as_in_live_sweep(values):
    runs = [({"run": n, "fold": fold}, values[n] + fold / 100) for n in range(12) for fold in range(3)]
    sweep = cutoff.Sweep(monitor="val_acc", max_epochs=20, repeats=3)
    for columns, curve in runs:
        with sweep.run(columns["run"], params={"fold": columns["fold"]}, repeat=columns["fold"]) as run:
            any(run.decision or run.report(epoch, value) for epoch, value in enumerate(curve, 1))
    result = cutoff.replay(build_long_table(runs), "val_acc", orders=0)
    assert any(not run.epochs_trained for run in result.runs)
    assert result.outcome.epochs_saved == 36 * 20 - sweep.epochs_trained
    assert result.ranking[0].name == sweep.best.name
