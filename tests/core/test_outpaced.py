"""The invariants of `Outpaced` that docs/rules.md lists, and its behavior on typical sweeps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sweeps import add_leaders, make_random_curves, make_rising_curve, report_values, train_round_robin

from cutoff import CutoffWarning, Sweep

seeds = st.integers(0, 10**6)
worker_counts = st.integers(1, 6)
strictness_levels = st.floats(0, 1)
finite_curves = st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=12, max_size=12)
pytestmark = pytest.mark.filterwarnings("error", "ignore:The value .* is far better")


def collect_decisions(curves, worker_count=1, mode="max", **options):
    return train_round_robin([Sweep(mode=mode, max_epochs=len(curves[0]), **options)], curves, worker_count)


def list_stops(decisions):
    return [(index, decision.epoch) for index, decision in decisions if decision.stop]


@given(
    seeds.map(make_random_curves) | st.lists(finite_curves, min_size=1, max_size=8), worker_counts, strictness_levels
)
def test_the_best_run_is_never_cut_and_some_run_finishes(curves, worker_count, strictness):
    bests = {}
    decisions = collect_decisions(curves, worker_count, strictness=strictness)
    for index, decision in decisions:
        bests[index] = max(bests.get(index, -np.inf), decision.value)
        if decision.stop:
            assert bests[index] < decision.threshold <= max(bests.values())
            assert decision.peers == len(bests) - 1
    assert len(list_stops(decisions)) < len(curves)


@given(seeds, st.integers(2, 4), st.integers(1, 3), strictness_levels)
def test_with_repeats_the_leading_configuration_is_not_cut(seed, repeat_count, completed_count, strictness):
    """The leader has the best mean on the completed repeats. It continues however low it scores on the next one."""
    random = np.random.default_rng(seed)
    completed_count = min(completed_count, repeat_count - 1)
    asymptotes = random.uniform(0.5, 0.7, (6, 1)) + random.normal(0, 0.02, (6, repeat_count))
    leader = asymptotes[:, :completed_count].mean(axis=1).argmax()
    sweep = Sweep(mode="max", max_epochs=20, repeats=repeat_count, strictness=strictness)
    for index, repeat in np.ndindex(len(asymptotes), completed_count):
        sweep.add(str(index), range(1, 21), make_rising_curve(asymptotes[index, repeat]), repeat=repeat)
    runs = [sweep.run(str(index), repeat=completed_count) for index in range(len(asymptotes))]
    curves = [make_rising_curve(asymptote) for asymptote in asymptotes[:, completed_count]]
    curves[leader] = make_rising_curve(random.uniform(0, 0.3))
    for epoch in range(1, 20):
        for run, curve in zip(runs, curves, strict=True):
            if not run.decision:
                run.report(epoch, curve[epoch - 1])
        assert not runs[leader].decision.stop


@given(finite_curves)
def test_the_only_run_is_not_cut(curve):
    assert not list_stops(collect_decisions([curve], strictness="aggressive"))


@given(seeds, worker_counts, st.floats(1e-6, 1e6), st.floats(-100, 100), st.sampled_from([1, -1]))
def test_stops_are_invariant_to_scaling_shifting_and_negation(seed, worker_count, scale, shift, sign):
    curves = make_random_curves(seed)
    transformed = collect_decisions(sign * scale * (curves + shift), worker_count, "max" if sign > 0 else "min")
    assert list_stops(transformed) == list_stops(collect_decisions(curves, worker_count))


@given(seeds, worker_counts, st.integers(1, 60))
def test_decisions_do_not_depend_on_later_reports(seed, worker_count, count):
    curves = make_random_curves(seed)
    other_curves = make_random_curves(seed + 1)
    early_decisions = collect_decisions(curves, worker_count)[:count]
    for index, decision in early_decisions:
        other_curves[index, int(decision.epoch) - 1] = decision.value
    assert collect_decisions(other_curves, worker_count)[: len(early_decisions)] == early_decisions


def test_higher_strictness_trains_fewer_epochs():
    sweeps = [make_random_curves(seed, 60) for seed in range(6)]
    trained_fractions = [
        sum(len(collect_decisions(curves, strictness=level)) for curves in sweeps) / np.size(sweeps)
        for level in ("careful", "balanced", "aggressive")
    ]
    assert 0.6 > trained_fractions[0] > trained_fractions[1] > trained_fractions[2]


def test_a_cut_reports_threshold_and_leader_in_metric_units():
    sweep = Sweep(mode="min", max_epochs=20)
    for index in range(8):
        sweep.add(str(index), range(1, 21), 10 - np.array(make_rising_curve(8 + index / 10)))
    decision = report_values(sweep.run(), [9.9] * 20)
    assert (decision.reason, decision.peers) == ("outpaced", 8)
    assert sweep.best.best_value <= decision.threshold < 9.9
    assert decision.leader == "7" and "it trails '7' at 1.3" in str(decision)


@pytest.mark.parametrize("unit", [1 / 64, 1024])
def test_stops_are_invariant_to_the_epoch_unit(unit):
    curves = make_random_curves(3, 20)
    sweep = Sweep(mode="max", max_epochs=20 * unit)
    for curve in curves:
        with sweep.run() as run:
            any(run.report(epoch * unit, value) for epoch, value in enumerate(curve, 1))
    assert sweep.epochs_trained == len(collect_decisions(curves)) * unit


@pytest.mark.parametrize("seed", range(5))
def test_the_best_run_finishes_with_mixed_report_intervals_and_horizons(seed):
    random = np.random.default_rng(seed)
    sweep = Sweep(mode="max")
    for asymptote in [*random.uniform(0.2, 0.8, 30), 0.9]:
        horizon = random.choice([20, 30, 60])
        step = random.choice([0.25, 1 / 3, 1, 2, 5])
        with sweep.run(max_epochs=horizon) as run:
            for epoch in np.arange(step, horizon * random.choice([0.6, 1]), step):
                if run.report(epoch, asymptote * (1 - np.exp(-epoch / 3))):
                    break
    assert sweep.best.name == run.name
    assert run.state == "finished"
    assert sum(run.state == "cut" for run in sweep.runs) > 15


def test_a_run_is_not_compared_with_later_reports_of_sparse_peers():
    sweep = Sweep(mode="max", max_epochs=20)
    for index in range(10):
        sweep.add(str(index), [10, 20], np.array(make_rising_curve(0.9 - index / 100))[[9, 19]])
    assert not report_values(sweep.run(), make_rising_curve(0.92)).stop


@pytest.mark.parametrize("state", ["aborted", "diverged"])
def test_a_run_finishes_even_if_the_leaders_failed(state):
    sweep = Sweep(mode="max", max_epochs=20)
    for index in range(8):
        sweep.add(str(index), range(1, 16), make_rising_curve(0.9, 15), state=state)
    assert [report_values(sweep.run(), [value] * 20).stop for value in (0.2, 0.1)] == [False, True]


def test_grace_and_patience_delay_a_cut():
    default, with_grace, with_patience = (
        report_values(add_leaders(Sweep(mode="max", max_epochs=20, **options)).run(), [0.1] * 20)
        for options in ({}, {"grace": 10}, {"patience": 3})
    )
    assert default.epoch + 2 <= with_patience.epoch < 10 < with_grace.epoch < 20


def test_reports_past_the_horizon_warn_once():
    with pytest.warns(CutoffWarning, match="max_epochs=5") as caught:
        report_values(Sweep(mode="max", max_epochs=5).run(), make_rising_curve(0.9))
    assert len(caught) == 1


@pytest.mark.parametrize("run_count", [4, 16])
def test_fully_parallel_sweeps_keep_the_best_run(run_count):
    sweeps = [make_random_curves(seed, run_count) for seed in range(40)]
    best_values = [max(decision.value for _, decision in collect_decisions(curves, run_count)) for curves in sweeps]
    assert np.mean(best_values == np.max(sweeps, axis=(1, 2))) >= 0.9
