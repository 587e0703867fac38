"""A configuration is judged over its folds or seeds."""

import numpy as np
import pytest
from support.sweeps import clear_store_cache, make_rising_curve, report_values

from cutoff import Sweep

FOLD_COUNT = 4


def make_fold_curves(seed, configuration_count=25):
    """Return curves indexed by configuration, fold and epoch. Folds vary more than configurations."""
    rng = np.random.default_rng(seed)
    asymptotes = rng.uniform(0.5, 0.7, (configuration_count, 1)) + rng.normal(0, 0.1, FOLD_COUNT)
    asymptotes += rng.normal(0, 0.01, asymptotes.shape)
    return asymptotes[..., None] * np.array(make_rising_curve(1))


def run_search(open_sweep, curves, run_keys, concurrency=1, is_named=True):
    for start in range(0, len(run_keys), concurrency):
        runs = {
            (index, fold): open_sweep().run(str(index) if is_named else None, params={"depth": index}, repeat=fold)
            for index, fold in run_keys[start : start + concurrency]
        }
        for epoch in range(1, 21):
            for run_key, run in runs.items():
                if not run.decision:
                    run.report(epoch, curves[run_key][epoch - 1])
        for run in runs.values():
            run.close()
    return open_sweep()


@pytest.mark.parametrize(
    ("is_grouped_by_configuration", "concurrency", "max_epoch_fraction"),
    [(True, 1, 0.5), (True, FOLD_COUNT, 0.6), (False, 1, 0.75), (True, 100, 0.85)],
)
def test_best_mean_wins_in_any_order(is_grouped_by_configuration, concurrency, max_epoch_fraction):
    run_keys = [(index, fold) for index in range(25) for fold in range(FOLD_COUNT)]
    run_keys.sort(key=lambda run_key: run_key[0] if is_grouped_by_configuration else run_key[1])
    for seed in range(5):
        curves = make_fold_curves(seed)
        sweep = Sweep(mode="max", max_epochs=20, repeats=FOLD_COUNT)
        run_search(lambda sweep=sweep: sweep, curves, run_keys, concurrency)
        means = curves.max(axis=2).mean(axis=1)
        assert sweep.best.params == {"depth": means.argmax()}
        assert sweep.best.best_value == pytest.approx(means.max())
        assert [run.state for run in sweep.best.runs] == ["finished"] * FOLD_COUNT
        assert sweep.epochs_trained + sweep.epochs_saved == curves.size
        assert sweep.epochs_trained < max_epoch_fraction * curves.size


def test_processes_group_unnamed_repeats_by_their_params(tmp_path):
    def open_sweep():
        clear_store_cache()
        return Sweep(tmp_path, mode="max", max_epochs=20, repeats=FOLD_COUNT, verbose=False)

    curves = make_fold_curves(0, 6)
    sweep = run_search(
        open_sweep, curves, [(index, fold) for index in range(6) for fold in range(FOLD_COUNT)], is_named=False
    )
    assert sweep.best.name == f"depth={curves.max(axis=2).mean(axis=1).argmax()}"
    assert [len(configuration.runs) for configuration in sweep.ranking] == [FOLD_COUNT] * 6
    assert {row["repeat"] for row in sweep.table()} == set(range(FOLD_COUNT))


@pytest.fixture
def sweep():
    sweep = Sweep(mode="max", max_epochs=20, repeats=3)
    for name, asymptote in (("best", 0.9), ("second", 0.89), ("third", 0.88)):
        for fold in range(3):
            sweep.add(
                name, range(1, 21), make_rising_curve(asymptote - fold / 10 + len(name) * fold / 1000), repeat=fold
            )
    return sweep


def test_cut_configuration_skips_its_other_repeats(sweep):
    assert report_values(sweep.run("poor", repeat=0), make_rising_curve(0.3)).stop
    skipped_run = sweep.run("poor", repeat=1)
    assert str(skipped_run.decision) == "Skipped: its other repeats have lost to 'best' (outpaced)."
    assert skipped_run.report(1, 0.99).stop
    for name in ("best", "second", "third"):
        sweep.forget(name)
    assert not sweep.run("poor", repeat=1).decision


def test_later_repeat_is_stopped_before_its_horizon(sweep):
    assert not report_values(sweep.run("uneven", repeat=0), make_rising_curve(0.91)).stop
    assert 0 < report_values(sweep.run("uneven", repeat=1), make_rising_curve(0.3)).epoch < 15
    assert sweep.best.name == "best"


def test_hard_fold_is_not_compared_with_an_easy_fold(sweep):
    assert not report_values(sweep.run("new", repeat="2"), make_rising_curve(0.73)).stop
    assert sweep.best.name == "best"  # A configuration with one repeat is incomplete.


def judge_on_fold_2(other_folds_offset, curve):
    """Return the last decision on `curve`, in a sweep whose peers score `other_folds_offset` more on folds 0 and 1."""
    sweep = Sweep(mode="max", max_epochs=20, repeats=3)
    for index in range(6):
        for fold in range(3):
            offset = 0.0 if fold == 2 else other_folds_offset
            sweep.add(f"peer-{index}", range(1, 21), np.add(make_rising_curve(0.6 - index / 100), offset), repeat=fold)
    return report_values(sweep.run("new", repeat=2), curve)


@pytest.mark.parametrize("other_folds_offset", [-0.3, 0.3])
def test_decision_on_one_fold_is_independent_of_the_difficulty_of_the_others(other_folds_offset):
    """Both the baseline and the peers come from the judged run's fold."""
    assert not judge_on_fold_2(other_folds_offset, make_rising_curve(0.61)).stop
    expected = judge_on_fold_2(0.0, make_rising_curve(0.45))
    actual = judge_on_fold_2(other_folds_offset, make_rising_curve(0.45))
    assert (actual.stop, actual.epoch, actual.peers) == (True, expected.epoch, 6)
    assert (actual.worth, actual.threshold) == pytest.approx((expected.worth, expected.threshold), abs=1e-5)


def test_failed_repeat_does_not_invalidate_the_others(sweep):
    for fold, asymptote in enumerate((0.95, 0.85)):
        report_values(sweep.run("new", repeat=fold), make_rising_curve(asymptote))
    failing_run = sweep.run("new", repeat=2)
    report_values(failing_run, [0.2])
    failing_run.close(aborted=True)
    assert (sweep.best.name, sweep.best.best_value) == ("new", pytest.approx(0.85, abs=0.01))


def test_duplicate_repeat_with_equal_captured_params_starts_a_new_configuration():
    sweep = Sweep(mode="max", max_epochs=20, repeats=2)
    for asymptote in (0.5, 0.9):
        for fold in range(2):
            report_values(sweep.run(captured={"lr": 0.1}, repeat=fold), make_rising_curve(asymptote))
    assert [round(entry.best_value, 1) for entry in sweep.ranking] == [0.9, 0.5]


def test_run_without_repeat_raises(sweep):
    with pytest.raises(ValueError, match="pass repeat="):
        sweep.run("new")


def test_near_ties_on_noisy_curves_keep_the_best_mean():
    run_keys = [(index, fold) for index in range(12) for fold in range(FOLD_COUNT)]
    kept_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        asymptotes = rng.normal(0.8, 0.01, (12, 1, 1)) + rng.normal(0, 0.005, (12, FOLD_COUNT, 1))
        curves = asymptotes * make_rising_curve(1, time_constant=1) + rng.normal(0, 0.01, (12, FOLD_COUNT, 20))
        sweep = Sweep(mode="max", max_epochs=20, repeats=FOLD_COUNT)
        run_search(lambda sweep=sweep: sweep, curves, run_keys)
        kept_count += sweep.best.params == {"depth": curves.max(axis=2).mean(axis=1).argmax()}
    assert kept_count >= 19


def test_configuration_that_leads_on_its_complete_repeats_is_not_cut_in_a_slow_one():
    sweep = Sweep(mode="min", max_epochs=20, repeats=3)
    curves = {"fast": [(0.4, 1.5), (0.41, 1.5), (0.42, 1.5)], "slow": [(0.2, 3.0), (0.24, 5.0), (0.25, 5.0)]}
    for name, shapes in curves.items():
        for repeat, (asymptote, time_constant) in enumerate(shapes):
            with sweep.run(name, repeat=repeat) as run:
                report_values(run, asymptote + 2 * np.exp(-np.arange(1, 21) / time_constant))
    assert (sweep.best.name, sweep.best.state) == ("slow", "finished")
