"""Runs are compared only within a task, which the user states or a fingerprint of the validation data shows."""

import itertools
import pickle

import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
from support.sweeps import add_leaders, clear_store_cache, make_rising_curve, report_values

from cutoff import Sweep, Watcher
from cutoff.fingerprint import compute_fingerprint

ASYMPTOTES = [0.8, 0.9, 0.2, 0.85, 0.1]


def create_sweep(directory=None, **options):
    return Sweep(directory, mode="max", max_epochs=20, **options)


def train_run(sweep, asymptote, name=None, **options):
    with sweep.run(name, **options) as run:
        report_values(run, make_rising_curve(asymptote))
    return run


def make_data(seed, label_offset=0.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(200, 3)), rng.normal(size=200) + label_offset


def train_launch(sweep, data, scale=1.0, **options):
    for asymptote in ASYMPTOTES:
        fingerprint = compute_fingerprint(*data)
        train_run(sweep, scale * asymptote, captured={"rate": asymptote}, fingerprint=fingerprint, **options)


def test_tasks_have_their_own_thresholds_names_and_winners(tmp_path):
    train_run(add_leaders(create_sweep(tmp_path, task="old")), 0.95, "run", params={"lr": 1})
    new = create_sweep(tmp_path, task="new")
    assert train_run(new, 0.3, "run", params={"lr": 2}).state == "finished"
    assert train_run(new, 0.01).state == "cut"
    clear_store_cache()
    assert (Sweep(tmp_path).tasks, Sweep(tmp_path).best.params) == (["old", "new"], {"lr": 2})
    old = pickle.loads(pickle.dumps(Sweep(tmp_path, task="old")))
    assert (old.best.params, len(old.runs), old.set_aside) == ({"lr": 1}, 9, [])
    assert train_run(create_sweep(tmp_path), 0.01).state == "finished"


def test_in_memory_sweep_keeps_its_tasks_when_pickled():
    sweep = create_sweep()
    for task, asymptote in ("a", 0.5), ("b", 0.9), ("a", 0.6):
        train_run(sweep, asymptote, task=task)
    pickled = pickle.dumps(sweep)
    del sweep
    sweep = pickle.loads(pickled)
    assert (sweep.tasks, len(sweep.runs)) == (["b", "a"], 2)


def test_adapter_passes_its_task(tmp_path):
    add_leaders(create_sweep(tmp_path))
    watcher = Watcher("accuracy", sweep=tmp_path, task="new")
    watcher.begin(horizon=20)
    assert not any(watcher.observe(epoch, {"accuracy": 0.1}) for epoch in range(1, 21))
    assert Sweep(tmp_path).tasks == ["", "new"]


def test_task_must_be_a_string_and_needs_a_sweep():
    with pytest.raises(ValueError, match="task must be a string"):
        create_sweep(task=2)
    with pytest.raises(ValueError, match="pass sweep"):
        Watcher("val_loss", task="new")


def test_changed_validation_data_starts_a_task(capsys):
    sweep = create_sweep()
    train_launch(sweep, make_data(0))
    train_launch(sweep, make_data(1), scale=0.5)
    assert (sweep.tasks, sweep.best.name, sweep.best.state) == (["", "auto-2"], "rate=0.9", "finished")
    assert [run.state for run in sweep.runs].count("cut") >= 2
    assert capsys.readouterr().err.count("the validation data has changed") == 1
    train_launch(sweep, make_data(0))
    assert sweep.tasks == ["auto-2", ""]


def test_labels_of_another_distribution_start_a_task_after_one_run():
    sweep = create_sweep()
    for seed, offset in (0, 0.0), (1, 5.0):
        train_run(sweep, 0.5, fingerprint=compute_fingerprint(*make_data(seed, offset)))
    assert sweep.tasks == ["", "auto-2"]


def test_changed_features_start_a_task_once_a_configuration_recurs():
    sweep = create_sweep()
    features, labels = make_data(0)
    for noise in 0, 1:
        for asymptote in ASYMPTOTES:
            train_run(
                sweep, asymptote, params={"rate": asymptote}, fingerprint=compute_fingerprint(features + noise, labels)
            )
    assert sweep.tasks == ["", "auto-2"]


def test_stated_task_is_never_split_but_changed_data_protects_its_new_runs():
    sweep = create_sweep(task="all")
    train_launch(sweep, make_data(0))
    train_launch(sweep, make_data(1), scale=0.5)
    assert (sweep.tasks, sweep.runs[6].state) == (["all"], "finished")
    assert "is older than" in sweep.remarks[0]


@pytest.mark.parametrize("has_repeats", [False, True])
@pytest.mark.parametrize("is_split_random", [False, True])
def test_folds_and_random_splits_are_one_task(has_repeats, is_split_random):
    sweep = create_sweep()
    for index, asymptote in enumerate(ASYMPTOTES):
        for fold in range(3):
            fingerprint = compute_fingerprint(*make_data(fold + 3 * index * is_split_random))
            repeat = fold if has_repeats else None
            train_run(sweep, asymptote, captured={"rate": asymptote}, repeat=repeat, fingerprint=fingerprint)
    assert (sweep.tasks, sweep.runs[-1].state) == ([""], "cut")


@pytest.mark.parametrize("is_in_params", [False, True])
def test_searched_preprocessing_is_one_task(is_in_params):
    sweep = create_sweep()
    features, labels = make_data(0)
    for scale in 1.0, 0.9, 0.8:
        train_launch(sweep, (scale * features, labels), scale, params={"scale": scale} if is_in_params else None)
    assert (sweep.tasks, sweep.best.best_value, sweep.runs[-1].state) == ([""], make_rising_curve(0.9)[-1], "cut")


def test_fingerprint_depends_on_the_values_and_not_on_their_container():
    features, labels = make_data(0)
    expected = compute_fingerprint(features, labels)
    assert compute_fingerprint(pandas.DataFrame(features), pandas.Series(labels)) == expected
    assert compute_fingerprint(scipy.sparse.csr_matrix(features), torch.tensor(labels, requires_grad=True)) == expected
    assert compute_fingerprint(None, labels.astype(str)).label_hash not in ("", expected.label_hash)
    assert compute_fingerprint(iter(features), np.empty(0)) is None


def test_grid_that_starts_over_on_new_data_starts_a_task():
    sweep = create_sweep()
    for seed, depth, rate in itertools.product(range(2), range(2), range(6)):
        train_run(
            sweep, 0.5, captured={"depth": depth, "rate": rate}, fingerprint=compute_fingerprint(*make_data(seed))
        )
    assert (sweep.tasks, len(sweep.runs)) == (["", "auto-2"], 12)


def test_hyperparameter_that_selects_the_validation_rows_is_one_task():
    sweep = create_sweep()
    for window, rate in itertools.product(range(3), range(6)):
        fingerprint = compute_fingerprint(*(array[window:] for array in make_data(0)))
        train_run(sweep, 0.9 - rate / 8, params={"window": window, "rate": rate}, fingerprint=fingerprint)
    assert (sweep.tasks, sweep.runs[-1].state) == ([""], "cut")
