"""Sweeps whose runs end by the user's own early stopping: which runs are cut, and the savings that are reported."""

from pathlib import Path

import numpy as np
import pytest
from support.sweeps import add_leaders, make_rising_curve, report_values, train_round_robin

from cutoff import Sweep
from cutoff.rules import Needs, Rule
from cutoff.rules.outpaced.convergence import find_learning_rate

pytestmark = pytest.mark.filterwarnings("ignore:The value .* is far better")
RECORDED_DIRECTORY = Path(__file__).parent / "recorded"
PATIENCE = 5


def make_peaked_curve(peak, peak_epoch):
    """Return a curve that rises until `peak_epoch`, and then declines for `PATIENCE` epochs."""
    rise = make_rising_curve(peak, peak_epoch, time_constant=peak_epoch / 5)
    return rise + [rise[-1] - 0.001 * epoch for epoch in range(1, PATIENCE + 1)]


def train_run(sweep, curve, **options):
    with sweep.run(**options) as run:
        report_values(run, curve)
    return run


def create_sweep(**options):
    sweep = Sweep(mode="max", max_epochs=5000, **options)
    for peak, peak_epoch in ((0.8, 20), (0.81, 30), (0.82, 25)):
        train_run(sweep, make_peaked_curve(peak, peak_epoch))
    return sweep


@pytest.mark.parametrize("slowdown", [3, 10, 100])
@pytest.mark.parametrize("has_params", [True, False])
def test_slow_learner_is_not_cut_for_the_length_of_other_runs(slowdown, has_params):
    sweep = Sweep(mode="max", max_epochs=5000)
    for peak, peak_epoch in ((0.8, 20), (0.81, 22), (0.82, 25), (0.83, 25 * slowdown)):
        params = {"lr": 1 / peak_epoch} if has_params else None
        run = train_run(sweep, make_peaked_curve(peak, peak_epoch), params=params)
    assert (run.state, sweep.best.name) == ("finished", run.name)


@pytest.mark.parametrize("peak_epoch", [25, 500])
def test_run_that_converges_to_a_poor_score_is_cut(peak_epoch):
    run = train_run(create_sweep(), make_peaked_curve(0.4, peak_epoch))
    assert run.state == "cut"
    assert run.decision.epoch < 0.7 * peak_epoch
    assert run.best_value < run.decision.threshold <= 0.82


@pytest.mark.parametrize(
    "path", sorted((RECORDED_DIRECTORY / "early_stopped").glob("*.npz")), ids=lambda path: path.stem
)
def test_recorded_sweeps_keep_the_best_run_and_understate_savings(path):
    stored = np.load(path)
    values, rates = stored["values"].astype(float), stored["params"][:, 0].astype(float)
    random = np.random.default_rng(0)
    totals = np.zeros(3)
    for rate_sign in (-1, -1, 0, 0, 1):
        rows = random.permutation(len(values))[:20]
        rows = rows[np.argsort(rate_sign * rates[rows], kind="stable")]
        curves = [curve[np.isfinite(curve)] for curve in values[rows]]
        sweep = Sweep(mode=str(stored["mode"]), max_epochs=int(stored["max_epochs"]))
        for curve, rate in zip(curves, rates[rows], strict=True):
            train_run(sweep, curve, params={"learning_rate": rate})
        assert sweep.best.best_value == (np.nanmax if stored["mode"] == "max" else np.nanmin)(values[rows])
        full_epochs = sum(map(len, curves))
        assert sweep.savings_are_estimates
        assert sweep.epochs_saved <= full_epochs - sweep.epochs_trained
        totals += sweep.epochs_saved, full_epochs - sweep.epochs_trained, full_epochs
    reported, actual, full = totals
    assert actual > 0.1 * full
    assert reported > 0.1 * actual


@pytest.mark.parametrize("worker_count", [1, 3])
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 7.0), (-300.0, -2.0)])
def test_stops_are_invariant_to_scaling_shifting_and_negation(worker_count, scale, shift):
    random = np.random.default_rng(0)
    curves = [np.array(make_peaked_curve(random.uniform(0.4, 0.9), random.integers(10, 60))) for _ in range(15)]

    def list_stops(curves, mode):
        decisions = train_round_robin([Sweep(mode=mode, max_epochs=1000)], curves, worker_count)
        return [(index, decision.epoch) for index, decision in decisions if decision.stop]

    expected = list_stops(curves, "max")
    assert len(expected) > 5
    assert list_stops([scale * (curve + shift) for curve in curves], "max" if scale > 0 else "min") == expected


class PatienceRecorder(Rule):
    needs = Needs(peers=True)

    def judge(self, progress):
        self.patience = progress.peers.early_stopping_patience


@pytest.mark.parametrize(
    ("curves", "recorded_patience", "expected"),
    [
        ([make_peaked_curve(0.8, 20)], None, PATIENCE),
        ([make_peaked_curve(0.8, 20)], 8, 8),
        ([make_peaked_curve(0.8, 20)] * 2, None, PATIENCE),
        ([make_peaked_curve(0.8, 20), make_rising_curve(0.8, 100, 30)], None, PATIENCE),
        ([make_rising_curve(0.8, 20)] * 2, None, None),  # The loop is shorter than `max_epochs`.
        ([make_peaked_curve(0.8, 20)] + [make_rising_curve(0.8, 100, 30)] * 4, None, None),
        ([], 8, None),
    ],
)
def test_early_stopping_is_detected_from_finished_runs(curves, recorded_patience, expected):
    sweep = Sweep(mode="max", max_epochs=100)
    for index, curve in enumerate(curves):
        sweep.add(str(index), range(1, len(curve) + 1), curve)
    recorder = PatienceRecorder()
    sweep.run(rule=recorder, early_stopping_patience=recorded_patience).report(1, 0.1)
    assert recorder.patience == expected


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"eta": 0.3, "lr": 0.1}, 0.1),
        ({"learning_rate": "adaptive", "mlp__learning_rate_init": 0.01}, 0.01),
        ({"optimizer": {"LR": 1}}, 1.0),
        ({"lr": 0.0, "lr_decay": 0.5}, None),
    ],
)
def test_learning_rate_is_found_by_name(params, expected):
    assert find_learning_rate(params) == expected


def test_savings_are_exact_where_the_last_report_precedes_max_epochs():
    sweep = Sweep(mode="max", max_epochs=20.5)
    run = train_run(add_leaders(sweep), [0.1] * 20)
    assert (sweep.savings_are_estimates, sweep.epochs_saved) == (False, 20.5 - run.decision.epoch)


def test_recorded_early_stopper_bounds_savings_before_any_run_has_finished():
    sweep = Sweep(mode="max", max_epochs=1000)
    runs = [sweep.run(early_stopping_patience=300) for _ in range(4)]
    for epoch in range(1, 300):
        poor_score = 0.3 - 0.2 / min(epoch, 10)
        for run, score in zip(runs, (0.9 - 0.5 / epoch, 0.89 - 0.5 / epoch, poor_score, poor_score), strict=True):
            run.report(epoch, score)
    actual = sum(310 - run.decision.epoch for run in runs if run.decision)
    assert sweep.savings_are_estimates
    assert 0.5 * actual < sweep.epochs_saved <= actual


def test_diverged_run_saves_nothing_beside_early_stopping():
    sweep = create_sweep()
    saved = sweep.epochs_saved
    assert train_run(sweep, [0.5, np.nan]).state == "diverged"
    assert sweep.epochs_saved == saved


def test_dry_run_reports_only_the_epochs_that_it_would_save():
    sweep = create_sweep(dry_run=True)
    run = train_run(sweep, make_peaked_curve(0.4, 15))
    assert sweep.epochs_saved == 0
    assert sweep.epochs_would_save >= 20 - run.decision.epoch > 0


def test_early_stopped_repeats_keep_the_best_mean_and_understate_savings():
    random = np.random.default_rng(0)
    sweep = Sweep(mode="max", max_epochs=2000, repeats=3)
    full_epochs = 0
    for index, (peak, peak_epoch) in enumerate([(0.8, 20), (0.79, 30), (0.5, 40), (0.81, 300), (0.4, 25), (0.6, 90)]):
        for repeat in range(3):
            curve = make_peaked_curve(peak - repeat / 20 + random.normal(0, 0.003), peak_epoch + random.integers(5))
            full_epochs += len(curve)
            train_run(sweep, curve, name=str(index), repeat=repeat)
    assert sweep.best.name == "3"
    assert 0.3 < sweep.epochs_saved / (full_epochs - sweep.epochs_trained) <= 1
