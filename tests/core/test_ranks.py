"""The ranks of one distributed training never get different decisions."""

import pytest
from support.sweeps import add_leaders, clear_store_cache, make_rising_curve, report_values

from cutoff import CutoffWarning, Sweep


def open_sweep(directory):
    clear_store_cache()
    return Sweep(directory, mode="max", max_epochs=20, verbose=False)


def test_numbered_rank_is_refused_with_the_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    sweep = add_leaders(open_sweep(tmp_path))
    assert report_values(sweep.run(), [0.1] * 20).stop
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ValueError, match=r"rank 1 .*broadcast_object_list"):
        sweep.run()
    assert report_values(sweep.run(per_rank=True), [0.1] * 20).stop


def test_ranks_that_no_launcher_has_numbered_get_the_same_decisions(tmp_path):
    sweeps = [add_leaders(open_sweep(tmp_path)), open_sweep(tmp_path)]
    with pytest.warns(CutoffWarning, match="rank 0 alone"):
        for asymptote in 0.3, 0.85, 0.1:
            params = {"asymptote": asymptote}
            with sweeps[0].run(params=params) as first, sweeps[1].run(params=params) as second:
                for epoch, value in enumerate(make_rising_curve(asymptote), 1):
                    assert first.report(epoch, value).stop == second.report(epoch, value).stop


def test_concurrent_seeds_with_equal_params_are_cut(tmp_path):
    runs = [sweep.run(params={"lr": 1}) for sweep in (add_leaders(open_sweep(tmp_path)), open_sweep(tmp_path))]
    for epoch in range(1, 6):
        for index, run in enumerate(runs):
            run.report(epoch, 0.1 + index / 100)
    assert [run.state for run in runs] == ["cut", "cut"]


def test_runs_with_their_own_names_are_cut_although_their_curves_are_equal(tmp_path):
    runs = [add_leaders(open_sweep(tmp_path)).run("a", grace=6), open_sweep(tmp_path).run("b", grace=6)]
    for epoch, value in enumerate(make_rising_curve(0.2), 1):
        for run in runs:
            run.report(epoch, value)
    assert [run.state for run in runs] == ["cut", "cut"]
