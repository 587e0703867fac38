"""The contract of every adapter. A test that runs on only some adapters states why the others do not apply."""

import copy
import errno
import inspect
import io
import math
import os
import pickle
from dataclasses import fields

import pytest
from support.loops import ALL_CALLBACK_LOOPS, InjectedError, OptunaLoop, RayLoop, run_reference_sweep

from cutoff import ACT, CutoffWarning, Plateau, Rule, Sweep, Target, Threshold, Watcher
from cutoff.monitor import TrainingMonitor
from cutoff.storage import streams

RAY_LOOP = RayLoop()
TUNER_LOOPS = [OptunaLoop(), RAY_LOOP]
GOOD_CURVES = [[0.9 - 0.004 * index - 0.3 / epoch for epoch in range(1, 13)] for index in range(4)]
POOR_CURVE = [0.1] * 12


def get_threshold_from_epoch_3(epoch):
    return 1.0 if epoch >= 3 else None


def get_threshold_from_epoch_5(epoch):
    return 1.0 if epoch >= 5 else None


RULE_A = Threshold(get_threshold_from_epoch_3, "a")
RULE_B = Threshold(get_threshold_from_epoch_5, "b")

# Each value holds the options, the curve, the expected epoch count and the expected reason of the last decision.
CASES = {
    "the published rule": ({"rule": ACT(10)}, [0.4, 0.45, 0.49, 0.9], 3, "act"),
    "a good run finishes": ({"rule": ACT(10)}, [0.5, 0.6, 0.7], 3, None),
    "a value equal to the threshold passes": ({"rule": ACT(10)}, [0.325, 0.5], 2, None),
    "a target is not a lower bound": ({"rule": Target(0.9)}, [0.5, 0.8, 0.91, 0.95], 3, "target"),
    "grace exempts warm-up": ({"rule": ACT(10), "grace": 3}, [0.1, 0.1, 0.1, 0.7], 4, None),
    "patience tolerates one miss": ({"rule": ACT(10), "patience": 2}, [0.5, 0.6, 0.3, 0.7], 4, None),
    "NaN is divergence": ({"rule": ACT(10)}, [0.7, math.nan, 0.7], 2, "diverged"),
    "either rule": ({"rule": RULE_A | RULE_B}, [0.5] * 6, 3, "a"),
    "both rules": ({"rule": RULE_A & RULE_B}, [0.5] * 6, 5, "a&b"),
    "plateau": ({"rule": Plateau(2)}, [0.5, 0.6, 0.6, 0.6, 0.7], 4, "plateau"),
    "dry run": ({"rule": ACT(10), "dry_run": True}, [0.4, 0.45, 0.49, 0.9], 4, "act"),
}


def parametrize_loops(loops):
    return pytest.mark.parametrize("loop", loops, ids=lambda loop: loop.module)


for_each_adapter = parametrize_loops(ALL_CALLBACK_LOOPS + TUNER_LOOPS)


def create_adapter_for_epochs(loop, epoch_count, **options):
    """Give a tuner's adapter what a callback derives itself: the horizon, and no comparison without a sweep."""
    if loop in TUNER_LOOPS:
        options |= {"max_epochs": epoch_count, "compare": "sweep" in options}
    return loop.create_adapter(**options)


def assert_case_outcome(case, adapter, epoch_count):
    options, _, expected_count, expected_reason = CASES[case]
    assert (case, epoch_count, adapter.decision.reason) == (case, expected_count, expected_reason)
    assert adapter.decision.stop == (expected_reason is not None and "dry_run" not in options)


def assert_matches_reference_sweep(sweep_directory, curves, epoch_counts):
    expected = [(run.state, run.epochs_trained) for run in run_reference_sweep(curves).runs]
    assert expected[-1][0] == "cut"
    assert epoch_counts == [epoch_count for _, epoch_count in expected]
    assert [(run.state, run.epochs_trained) for run in Sweep(sweep_directory).runs] == expected


def is_defined_in_cutoff(definition):
    return definition.__module__.partition(".")[0] in ("cutoff", "cutoff_adapters")


def list_pickled_globals(value):
    """Return every class and function that the pickle of `value` refers to by name."""
    definitions = []

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            definitions.append(super().find_class(module, name))
            return definitions[-1]

    RecordingUnpickler(io.BytesIO(pickle.dumps(value))).load()
    return definitions


@for_each_adapter
def test_adapter_inherits_only_from_framework_classes(loop):
    own_bases = list(filter(is_defined_in_cutoff, type(loop.create_adapter(rule=ACT(10))).__mro__[1:]))
    assert [base.__name__ for base in own_bases] == (["_Callback"] if loop.module == "lightning" else [])
    for base in own_bases:  # It only joins the `Callback` classes of the two Lightning packages.
        assert {parent.__module__.partition(".")[0] for parent in base.__bases__} == {"lightning", "pytorch_lightning"}
        assert vars(base).keys() <= {"__module__", "__doc__"}


@for_each_adapter
def test_adapter_holds_a_training_monitor(loop):
    adapter = loop.create_adapter(rule=ACT(10))
    assert type(adapter.training) is TrainingMonitor
    loop.fit_curve(adapter, [0.1, 0.1])
    assert type(adapter.training) is TrainingMonitor
    assert adapter.training.decision is adapter.decision
    assert adapter.decision.stop


@for_each_adapter
@pytest.mark.parametrize("sweep_kind", ["none", "memory", "directory", "path"])
def test_pickle_refers_only_to_the_adapter_rules_and_sweep(loop, sweep_kind, tmp_path):
    options = {"rule": ACT(10) | Plateau(3)}
    if sweep_kind == "path":
        options["sweep"] = tmp_path
    elif sweep_kind != "none":
        options["sweep"] = Sweep(tmp_path if sweep_kind == "directory" else None, mode="max")
    adapter = create_adapter_for_epochs(loop, 3, **options)
    definitions = list_pickled_globals(adapter)
    assert loop.fit_curve(adapter, [0.9, 0.1, 0.1]) == 2
    definitions += list_pickled_globals(adapter)
    rule_classes = {
        definition for definition in definitions if inspect.isclass(definition) and issubclass(definition, Rule)
    }
    assert set(filter(is_defined_in_cutoff, definitions)) - rule_classes - {Sweep} == {type(adapter)}


@for_each_adapter
@pytest.mark.parametrize("case", CASES)
def test_same_curve_gives_the_same_stop(loop, case, capsys):
    options, curve, _, expected_reason = CASES[case]
    adapter = loop.create_adapter(**options)
    assert_case_outcome(case, adapter, loop.fit_curve(adapter, curve))
    stdout = capsys.readouterr().out
    assert stdout.count(str(adapter.decision)) == (expected_reason is not None)
    assert ("Would stop at epoch 3" in stdout) == (case == "dry run")


def test_same_curve_gives_the_same_stop_in_a_ray_cluster(ray_cluster):
    """A search takes seconds to start, so one search runs every case, each with its own scheduler."""
    from ray.tune.schedulers import FIFOScheduler

    adapters = [create_adapter_for_epochs(RAY_LOOP, len(curve), **options) for options, curve, *_ in CASES.values()]

    class PerTrialScheduler(FIFOScheduler):
        def set_search_properties(self, *args, **spec):
            return all(adapter.set_search_properties(*args, **spec) for adapter in adapters)

        def on_trial_result(self, controller, trial, result):
            return adapters[controller.get_trials().index(trial)].on_trial_result(controller, trial, result)

    epoch_counts = RAY_LOOP.fit_in_cluster(PerTrialScheduler(), [curve for _, curve, *_ in CASES.values()])
    for outcome in zip(CASES, adapters, epoch_counts, strict=True):
        assert_case_outcome(*outcome)


@for_each_adapter
def test_decisions_match_a_sweep_without_an_adapter(loop, tmp_path):
    curves = [*GOOD_CURVES, POOR_CURVE]
    adapter = create_adapter_for_epochs(loop, 12, sweep=tmp_path / "runs")
    epoch_counts = [loop.fit_curve(copy.deepcopy(adapter), curve) for curve in curves]
    assert_matches_reference_sweep(tmp_path / "runs", curves, epoch_counts)


def test_decisions_in_a_ray_cluster_match_a_sweep_without_an_adapter(ray_cluster, tmp_path):
    curves = [*GOOD_CURVES, POOR_CURVE]
    adapter = RAY_LOOP.create_adapter(sweep=tmp_path / "runs", max_epochs=12)
    assert_matches_reference_sweep(tmp_path / "runs", curves, RAY_LOOP.fit_in_cluster(adapter, curves))


@for_each_adapter
def test_adapter_accepts_every_watcher_option(loop):
    parameters = inspect.signature(type(loop.create_adapter(rule=ACT(10)))).parameters
    assert next(iter(parameters)) == "monitor"
    assert {option.name for option in fields(Watcher)} <= parameters.keys()


@for_each_adapter
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "up"}, "mode must be"),
        ({"grace": -1}, "grace must be"),
        ({"patience": 1.5}, "patience must be"),
        ({"n_classes": 1}, "n_classes must be"),
        ({"sweep": "runs", "strictness": "harsh"}, "strictness must be"),
        ({"rule": ACT(10), "mode": "min"}, "ACT needs an accuracy"),
        ({"sweep": "runs", "repeats": 0}, "repeats must be"),
        ({"sweep": Sweep(mode="min")}, "tracks a metric with mode 'min'"),
        ({"sweep": Sweep(monitor="val_auc")}, "tracks 'val_auc'"),
    ],
)
def test_invalid_options_raise_in_the_constructor(loop, options, message):
    with pytest.raises(ValueError, match=message):
        loop.create_adapter(max_epochs=5, **options)


@for_each_adapter
def test_copies_work_before_and_after_a_fit(loop):
    adapter = loop.create_adapter(rule=ACT(10))
    for _ in range(2):
        for adapter_copy in copy.deepcopy(adapter), pickle.loads(pickle.dumps(adapter)):
            assert adapter_copy.decision == adapter.decision
            assert loop.fit_curve(adapter_copy, [0.9, 0.1, 0.1]) == 2
        assert loop.fit_curve(adapter, [0.1, 0.1]) == 1
    assert len(pickle.dumps(adapter)) < 2000  # The pickle does not include the model.


@for_each_adapter
def test_default_rule_needs_a_stall_as_well_as_a_low_accuracy(loop):
    adapter = create_adapter_for_epochs(loop, 9, n_classes=10)
    assert loop.fit_curve(adapter, [0.1] * 9) == 4
    assert loop.fit_curve(adapter, [0.9] * 9) == 9
    assert loop.fit_curve(adapter, [0.01 * epoch for epoch in range(9)]) == 9


@parametrize_loops([*ALL_CALLBACK_LOOPS, RAY_LOOP])
def test_misspelt_monitor_raises_and_creates_no_directory(loop, tmp_path):
    """Optuna's reports have no names, so its `monitor` cannot be misspelt."""
    typo = loop.monitor.replace("accuracy", "accuracyy")
    adapter = create_adapter_for_epochs(loop, 3, monitor=typo, mode="max", sweep=tmp_path / "runs")
    with pytest.raises(ValueError, match=f"Did you mean '{loop.monitor}'"):
        loop.fit_curve(adapter, [0.5] * 3, crash_epoch=3)
    assert not (tmp_path / "runs").exists()


@for_each_adapter
def test_directory_of_another_metric_is_rejected_before_the_second_epoch(loop, tmp_path):
    Sweep(tmp_path, monitor="val_loss")
    with pytest.raises(ValueError, match="tracks 'val_loss'"):
        loop.fit_curve(create_adapter_for_epochs(loop, 3, sweep=tmp_path), [0.5] * 3, crash_epoch=2)


@for_each_adapter
def test_unwritable_directory_is_rejected_before_the_second_epoch(loop, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="choose a writable directory"):
        loop.fit_curve(create_adapter_for_epochs(loop, 3, sweep=tmp_path / "file" / "runs"), [0.5] * 3, crash_epoch=2)


@for_each_adapter
def test_fit_that_raised_is_not_finished(loop):
    sweep = Sweep(mode="max")
    fit_next = loop.start_search(create_adapter_for_epochs(loop, 4, sweep=sweep))
    with pytest.raises(InjectedError):
        fit_next([0.5] * 4, crash_epoch=3)
    assert sweep.runs[0].state in ("running", "aborted")
    fit_next([0.6] * 4)
    assert [run.state for run in sweep.runs] == ["aborted", "finished"]


@for_each_adapter
def test_sweep_options_apply_unless_the_adapter_overrides_them(loop):
    sweep = Sweep(mode="max", max_epochs=40, rule=ACT(10), grace=2)
    assert loop.fit_curve(loop.create_adapter(sweep=sweep, params={"lr": 0.1}), [0.1] * 4) == 3
    assert loop.fit_curve(loop.create_adapter(sweep=sweep, grace=0, max_epochs=50), [0.1] * 4) == 1
    assert [run.max_epochs for run in sweep.runs] == [40, 50]
    assert sweep.runs[0].params["lr"] == 0.1


@for_each_adapter
def test_name_labels_the_run_of_a_callback_and_is_rejected_by_a_tuner(loop):
    sweep = Sweep(mode="max", max_epochs=40)
    options = {"sweep": sweep, "name": "a/b é", "params": {"lr": 0.1}}
    if loop in TUNER_LOOPS:
        with pytest.raises(ValueError, match="its own name"):
            loop.create_adapter(**options)
    else:
        loop.fit_curve(loop.create_adapter(**options), [0.1] * 2)
        assert (sweep.runs[0].name, sweep.runs[0].params["lr"]) == ("a/b é", 0.1)


@parametrize_loops(ALL_CALLBACK_LOOPS)
def test_named_fit_from_the_first_epoch_discards_an_earlier_stop(loop, tmp_path):
    """A tuner's adapter takes no `name`, so no two trials are the same run."""
    options = {"sweep": tmp_path, "name": "a", "rule": ACT(10)}
    assert loop.fit_curve(loop.create_adapter(**options), [0.9, 0.9, 0.1, 0.9]) == 3
    restarted = loop.create_adapter(**options)
    assert loop.fit_curve(restarted, [0.9] * 4) == 4
    assert not restarted.decision.stop
    assert [run.state for run in Sweep(tmp_path).runs] == ["finished"]


@for_each_adapter
def test_leader_that_raised_is_excluded_from_its_own_search(loop):
    sweep = Sweep(mode="max")
    fit_next = loop.start_search(create_adapter_for_epochs(loop, 12, sweep=sweep))
    for _ in range(2):
        with pytest.raises(InjectedError):
            fit_next([0.99] * 12, crash_epoch=6)
    assert fit_next(POOR_CURVE) == 12
    assert [run.state for run in sweep.runs] == ["aborted", "aborted", "finished"]


@for_each_adapter
@pytest.mark.parametrize("has_directory", [False, True])
def test_leader_that_raised_is_excluded_while_its_adapter_is_still_referenced(loop, has_directory, tmp_path):
    sweep = Sweep(tmp_path if has_directory else None, mode="max")
    fit_functions = [
        loop.start_search(create_adapter_for_epochs(loop, 12, sweep=sweep.folder or sweep)) for _ in range(3)
    ]
    for fit_leader in fit_functions[:2]:
        with pytest.raises(InjectedError):
            fit_leader([0.99] * 12, crash_epoch=6)
    assert fit_functions[2](POOR_CURVE) == 12
    assert [run.state for run in sweep.runs] == ["aborted", "aborted", "finished"]


@for_each_adapter
def test_cut_configuration_skips_its_other_repeats(loop):
    sweep = Sweep(mode="max", repeats=4)

    def fit_repeat(depth, fold, curve):
        if loop in TUNER_LOOPS:
            adapter = loop.create_adapter(sweep=sweep, max_epochs=12, repeat="fold")
            return loop.fit_curve(adapter, curve, config={"depth": depth, "fold": fold})
        return loop.fit_curve(loop.create_adapter(sweep=sweep, params={"depth": depth}, repeat=fold), curve)

    good_epoch_counts = [fit_repeat(1, fold, GOOD_CURVES[0]) for fold in range(4)]
    poor_epoch_counts = [fit_repeat(2, fold, POOR_CURVE) for fold in range(4)]
    assert good_epoch_counts == [12] * 4
    assert poor_epoch_counts[-1] <= 1
    assert (sweep.best.params["depth"], len(sweep.best.runs)) == (1, 4)
    assert sweep.best.best_value == pytest.approx(GOOD_CURVES[0][-1])


@for_each_adapter
def test_class_count_enables_the_default_rule_in_a_sweep_and_warns_with_a_custom_rule(loop):
    assert loop.fit_curve(create_adapter_for_epochs(loop, 9, sweep=Sweep(mode="max"), n_classes=10), [0.1] * 9) == 4
    with pytest.warns(CutoffWarning, match="n_classes has no effect"):
        loop.fit_curve(loop.create_adapter(rule=Plateau(9), n_classes=10), [0.1] * 2)


@parametrize_loops(ALL_CALLBACK_LOOPS)
def test_training_continues_if_the_validated_directory_cannot_be_created(loop, tmp_path, monkeypatch):
    """A tuner's adapter creates the directory when it validates it, so no failure can occur in between."""

    def deny_access(self, *args, **kwargs):
        raise PermissionError(errno.EACCES, "Access is denied")

    adapter = loop.create_adapter(sweep=tmp_path / "runs", rule=ACT(10))
    monkeypatch.setattr(type(tmp_path), "mkdir", deny_access)
    with pytest.warns(CutoffWarning, match="trains on"):
        assert loop.fit_curve(adapter, [0.9, 0.9, 0.1, 0.9]) == 3


@for_each_adapter
def test_training_continues_if_the_disk_is_full(loop, tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    adapter = create_adapter_for_epochs(loop, 4, sweep=tmp_path / "runs", rule=ACT(10))
    monkeypatch.setattr(streams, "open", raise_disk_full, raising=False)
    with pytest.warns(CutoffWarning, match="Cannot write"):
        assert loop.fit_curve(adapter, [0.9, 0.9, 0.1, 0.9]) == 3


@for_each_adapter
def test_horizon_in_the_wrong_unit_is_estimated_from_finished_runs(loop):
    adapter = loop.create_adapter(sweep=Sweep(mode="max"), max_epochs=12_000)
    epoch_counts = loop.fit_curves(adapter, [GOOD_CURVES[0], POOR_CURVE, POOR_CURVE])
    assert epoch_counts[0] == 12
    assert epoch_counts[-1] <= 6
