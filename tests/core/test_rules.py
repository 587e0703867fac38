import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sweeps import find_stop_epoch, report_values

from cutoff import ACT, Plateau, Run, Stalled, Target, Threshold, TimeLimit


def make_step_rule(first_epoch, name):
    return Threshold(lambda epoch: 1.0 if epoch >= first_epoch else 0.0, name)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(1, 5), st.integers(0, 2))
def test_plateau_counts_epochs_since_the_last_gain_above_min_delta(values, patience, min_delta):
    expected = None
    reference = -100
    last_gain_epoch = 0
    for epoch, value in enumerate(values, 1):
        if value > reference + min_delta:
            reference = value
            last_gain_epoch = epoch
        elif epoch - last_gain_epoch >= patience:
            expected = epoch
            break
    rule = Plateau(patience, min_delta)
    assert find_stop_epoch(Run(rule, mode="max"), values) == expected
    assert find_stop_epoch(Run(rule, mode="min"), [-value for value in values]) == expected


@pytest.mark.parametrize(("mode", "target", "values"), [("max", 0.9, [0.5, 0.8, 0.91]), ("min", 0.1, [3, 1, 0.1])])
def test_target_finishes_the_run_regardless_of_grace(mode, target, values):
    run = Run(Target(target), mode=mode, grace=10, patience=3)
    decision = report_values(run, values)
    assert (decision.stop, decision.epoch, decision.reason, decision.threshold) == (True, 3, "target", target)
    assert run.state == "finished"


def test_target_takes_precedence_over_a_miss_within_patience():
    assert Run(make_step_rule(1, "floor") | Target(0.5), mode="max", patience=3).report(1, 0.6).reason == "target"


def test_time_limit_uses_elapsed_time_and_persists_across_a_resume():
    run = Run(TimeLimit(0.01), mode="max")
    time.sleep(0.02)
    assert run.report(1, 0.5).reason == "time_limit"
    first = Run(TimeLimit(100), mode="max")
    second = Run(TimeLimit(100), mode="max")
    assert not first.report(1, 0.5, seconds=99.99).stop
    second.load_state_dict(first.state_dict())
    time.sleep(0.02)
    assert second.report(2, 0.6).stop


def test_custom_threshold_of_none_skips_the_epoch():
    decision = report_values(Run(Threshold(lambda epoch: None if epoch < 3 else 2.0), mode="min"), [9, 9, 1.9, 2.1])
    assert (decision.epoch, decision.threshold, decision.reason) == (4, 2.0, "threshold")


def test_combined_rules_report_the_names_that_triggered():
    rule_a = make_step_rule(3, "a")
    rule_b = make_step_rule(5, "b")
    either_decision = report_values(Run(rule_b | rule_a, mode="max"), [0.5] * 9)
    both_decision = report_values(Run(rule_a & rule_b, mode="max"), [0.5] * 9)
    assert (either_decision.epoch, either_decision.reason, both_decision.epoch, both_decision.reason) == (
        3,
        "a",
        5,
        "a&b",
    )


def test_invalid_rules_raise():
    with pytest.raises(TypeError, match=r"\| and &"):
        _ = ACT(10) or Plateau(3)
    with pytest.raises(TypeError, match="Threshold"):
        Run(lambda epoch: 0.5)
    with pytest.raises(ValueError, match="NaN"):
        Run(Threshold(lambda epoch: float("nan")), mode="max").report(1, 0.5)
    for build_rule in (lambda: Plateau(0), lambda: Plateau(3, -1), lambda: TimeLimit(0), lambda: Target("high")):
        with pytest.raises(ValueError, match="must be a finite number"):
            build_rule()


def test_relative_min_delta_scales_with_the_metric():
    losses = [100, 90, 89.5, 89.4, 80]
    for scale in (1, 1e-4):
        assert find_stop_epoch(Run(Plateau(2, 0.01, relative=True), mode="min"), [scale * loss for loss in losses]) == 4
    assert find_stop_epoch(Run(Plateau(2, 0.01), mode="min"), losses) is None


def test_smoothing_suppresses_a_single_spike():
    values = [0.1, 0.2, 0.9, 0.3, 0.4, 0.5, 0.6, 0.7, 0.7, 0.7, 0.7, 0.7]
    assert find_stop_epoch(Run(Plateau(3), mode="max"), values) == 6
    assert find_stop_epoch(Run(Plateau(3, smoothing=3), mode="max"), values) == 12
    assert find_stop_epoch(Run(Stalled(smoothing=3), mode="max", max_epochs=9), values[:9]) is None
    assert find_stop_epoch(Run(Target(0.6, smoothing=3), mode="max"), values) == 8


def test_plateau_starts_at_the_after_value_and_stays_active():
    losses = [2, 2, 2, 2, 0.9, 1.5, 1.6, 1.7]
    assert find_stop_epoch(Run(Plateau(2, after=1.0), mode="min"), losses) == 7
    assert find_stop_epoch(Run(Plateau(2, after=0.5), mode="min"), losses) is None


def test_plateau_count_starts_after_grace():
    warmup_losses = [1.0] * 5 + [1.2, 1.1, 1.05, 0.9, 0.9, 0.9, 0.9]
    assert find_stop_epoch(Run(Plateau(3), mode="min", grace=5), warmup_losses) == 12


def test_initially_undefined_metric_is_not_divergence():
    nan = float("nan")
    assert find_stop_epoch(Run(monitor="val_precision", max_epochs=30), [nan, nan, 0.2, 0.3]) is None
    assert find_stop_epoch(Run(monitor="val_precision", max_epochs=30), [nan] * 30) == 11
    assert find_stop_epoch(Run(monitor="val_precision", max_epochs=30), [0.2, nan]) == 2
    assert find_stop_epoch(Run(monitor="val_loss", max_epochs=30, grace=5), [nan]) == 1
    assert Run(monitor="val_precision", max_epochs=30).report(1, 0.5, diverged=True).reason == "diverged"
