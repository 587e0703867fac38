import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sweeps import find_stop_epoch, report_values

from cutoff import ACT, Outpaced, Plateau, Run


def test_stop_message_names_epoch_value_threshold_and_reason():
    decision = report_values(Run(ACT(10)), [0.4, 0.41])
    assert str(decision) == (
        "Stopped at epoch 2 with value 0.41 against threshold 0.42246: below the ACT threshold (act)."
    )


@pytest.mark.parametrize(
    ("options", "values", "expected"),
    [
        ({"n_classes": 10}, [0.1] * 30, 11),
        ({"n_classes": 10}, [0.99] * 30, None),  # Stalled, but above the threshold.
        ({"n_classes": 10}, np.linspace(0.1, 0.2, 30), None),  # Below the threshold, but improving.
        ({"monitor": "val_loss"}, [2.0, 1.0] + [1.5] * 28, 12),
        ({"mode": "min", "n_classes": 10}, np.linspace(9, 8, 30), None),
        ({"mode": "min"}, [*np.linspace(9, 8, 20), *[9] * 10], None),  # A stop would save no epochs.
    ],
)
def test_default_rule(options, values, expected):
    assert find_stop_epoch(Run(max_epochs=30, **options), values) == expected


@pytest.mark.parametrize(
    ("options", "values", "expected"),
    [
        ({"grace": 3}, [0.1, 0.1, 0.1, 0.7], None),
        ({"grace": 3}, [0.1] * 9, 4),
        ({"patience": 2}, [0.5, 0.6, 0.3, 0.7, 0.3], None),
        ({"patience": 2}, [0.5, 0.1, None, 0.1], 4),
        ({"grace": 2, "patience": 2}, [0.1] * 9, 4),
    ],
)
def test_grace_and_patience(options, values, expected):
    assert find_stop_epoch(Run(ACT(10), **options), values) == expected


@pytest.mark.parametrize("non_finite", [math.nan, math.inf, -math.inf])
def test_divergence_stops_even_in_grace(non_finite):
    run = Run(max_epochs=50, n_classes=10, grace=10)
    decision = report_values(run, [0.7, non_finite, 0.9])
    assert (decision.epoch, decision.reason, run.state, run.best_epoch) == (2, "diverged", "diverged", 1)


def test_dry_run_keeps_its_first_stop_and_continues():
    run = Run(ACT(10), dry_run=True)
    decision = report_values(run, [0.5, 0.5, 0.3, math.nan, 0.9])
    assert not decision.stop
    assert str(decision).startswith("Would stop at epoch 3 ")
    assert (len(run.curve), run.best_epoch, run.best_value) == (5, 5, 0.9)


def test_report_with_can_stop_false_never_stops():
    run = Run(ACT(10))
    assert [bool(run.report(epoch, 0.1, can_stop=epoch > 2)) for epoch in (1, 2, 3)] == [False, False, True]


def test_stopped_run_repeats_its_decision():
    run = Run(ACT(10))
    assert run.report(1, 0.1) is run.report(2, 0.99) is run.decision


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_classes": 10}, "max_epochs"),
        ({"max_epochs": 10}, "rise or fall"),
        ({"max_epochs": 10, "monitor": "score"}, "'score' should rise or fall"),
        ({"max_epochs": 10, "monitor": "val_acc"}, "n_classes"),
        ({"max_epochs": 10, "mode": "maximize"}, "mode must be"),
        ({"max_epochs": 0, "mode": "max"}, "max_epochs"),
        ({"max_epochs": 10, "mode": "max", "patience": 1.5}, "patience"),
        ({"rule": Outpaced(), "max_epochs": 10, "mode": "max"}, "Sweep"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        Run(**options)


def test_invalid_reports_raise_and_leave_the_curve_unchanged():
    run = Run(ACT(10))
    run.report(2, 0.9)
    for epoch, value, message in [(0, 0.9, "count from 1"), (1, 0.9, "increase"), (2, 0.9, "increase"), (3, 91, "100")]:
        with pytest.raises(ValueError, match=message):
            run.report(epoch, value)
    with pytest.raises(TypeError, match="must be a number"):
        run.report(3, "0.9")
    assert not run.report(3, 0.91).stop
    assert run.curve.values.tolist() == [0.9, 0.91]
    run.close()
    with pytest.raises(ValueError, match="closed"):
        run.report(4, 0.9)


@given(st.lists(st.floats(0.3, 1), min_size=2, max_size=20), st.integers(1, 3), st.data())
def test_resume_after_any_epoch_gives_the_same_decision(values, patience, data):
    first, second, uninterrupted = (Run(ACT(10) | Plateau(4), patience=patience) for _ in range(3))
    resume_index = data.draw(st.integers(1, len(values) - 1))
    report_values(first, values[:resume_index])
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert report_values(second, values[resume_index:], resume_index + 1) == report_values(uninterrupted, values)
    assert second.best_epoch == uninterrupted.best_epoch


def test_cut_run_stays_cut_unless_the_rule_changed():
    first = Run(ACT(10))
    same_rule_run = Run(ACT(10))
    lenient_run = Run(ACT(10, beta=0, zeta=0))
    report_values(first, [0.4, 0.2])
    for run in (same_rule_run, lenient_run):
        run.load_state_dict(first.state_dict())
    assert (same_rule_run.report(3, 0.9).stop, lenient_run.report(3, 0.9).stop) == (True, False)


def test_state_of_format_1_loads_and_a_newer_format_is_rejected():
    state = {"format": 1, "name": "", "reports": [[1.0, 0.5, 2.0], [2.0, 0.4, 4.0]], "decision": None, "policy": ""}
    run = Run(Plateau(2), mode="max")
    run.load_state_dict(state)
    assert run.state_dict()["reports"] == state["reports"]
    assert run.report(3, 0.4).stop
    with pytest.raises(ValueError, match="upgrade"):
        run.load_state_dict(state | {"format": 99})
