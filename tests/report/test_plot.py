"""The contents, formats and axis limits of plots."""

import math

import numpy as np
import pytest
from matplotlib.figure import Figure

import cutoff
from cutoff.errors import ParameterError

pytestmark = pytest.mark.filterwarnings("error")
THRESHOLD_RULE = cutoff.Threshold(lambda epoch: 0.5 if epoch >= 2 else None)


def get_labeled_points(figure):
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}


@pytest.fixture(scope="module")
def result():
    logs = {"late": [0.1, 0.2, 0.3, 0.9], "steady": [0.6, 0.7, 0.75, 0.7]}
    return cutoff.replay(logs, "val_acc", rule=THRESHOLD_RULE, orders=0)


def test_coordinates_of_cuts_threshold_leader_and_lost_best(result):
    lines = get_labeled_points(cutoff.plot(result))
    assert lines["cut"] == [[2, 0.2]]
    assert lines["threshold (trend at the cuts)"] == [[2, 0.5]]
    assert lines["winner: steady (0.75)"] == [[3, 0.75]]
    assert lines["best, but lost: late (0.9)"] == [[4, 0.9]]


@pytest.mark.parametrize(("name", "signature"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.pdf", b"%PDF")])
def test_suffix_selects_file_format(result, tmp_path, name, signature):
    cutoff.plot(result, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(signature)


def test_unknown_suffix_raises(result):
    with pytest.raises(ParameterError, match=r"must end in \.png"):
        cutoff.plot(result, "no_suffix")


def test_plot_renders_in_notebook_and_in_existing_axes(result):
    assert cutoff.plot(result)._repr_png_().startswith(b"\x89PNG")
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert cutoff.plot(result, ax=right) is figure and right.lines and not left.lines


def test_diverging_loss_does_not_set_y_limits(tmp_path):
    converging = [np.linspace(2, end, 40) for end in (0.1, 0.5, 1)]
    logs = [*converging, 10.0 ** np.linspace(0, 308, 40), [2, 1e30, math.inf], [math.nan]]
    figure = cutoff.plot(cutoff.replay(logs, "val_loss", orders=0), tmp_path / "a.png")
    low, high = figure.axes[0].get_ylim()
    assert 0.05 < low < 0.1 and 2 < high < 10
    assert "diverged" in get_labeled_points(figure)


def test_y_scale_expands_accuracies_near_one(tmp_path):
    logs = [[0.1, 0.9, 0.98], [0.2, 0.95, 0.99]]
    ax = cutoff.plot(cutoff.replay(logs, "val_acc", orders=0), tmp_path / "a.png").axes[0]
    bottom, second, best = ax.transData.transform([(1, 0.1), (1, 0.98), (1, 0.99)])[:, 1]
    assert best - second > 0.1 * (best - bottom)


def test_names_are_not_parsed_as_mathtext(tmp_path):
    sweep = cutoff.Sweep(tmp_path / "runs", monitor=r"$\oops$", mode="max", max_epochs=3)
    run = sweep.run("$\\nope{$\n")
    run.report(1, 0.5)
    assert "leader: $\\nope{$\\n (0.5)" in get_labeled_points(cutoff.plot(tmp_path / "runs", tmp_path / "a.png"))


@pytest.mark.parametrize("runs", [[], [[]], [[math.nan]], [[0.0, 0.0]], [[-1e308, 1e308]], [list(range(5000))]])
def test_degenerate_sweeps_render(runs, tmp_path):
    sweep = cutoff.Sweep(mode="min", max_epochs=5000)
    for values in runs:
        sweep.add("degenerate", range(1, len(values) + 1), values)
    assert f"0 of {len(runs)} runs" in cutoff.plot(sweep, tmp_path / "a.png").axes[0].get_title("left")


def test_configuration_is_drawn_with_all_repeats():
    sweep = cutoff.Sweep(monitor="val_acc", max_epochs=2, repeats=2)
    for name, folds in {"steady": ([0.5, 0.8], [0.7, 0.6]), "lucky": ([0.1, 0.9], [0.1, 0.2])}.items():
        for fold, values in enumerate(folds):
            sweep.add(name, [1, 2], values, repeat=fold)
    figure = cutoff.plot(sweep)
    assert get_labeled_points(figure)["winner: steady (mean 0.75)"] == [[2, 0.8], [1, 0.7]]
    assert figure.axes[0].get_title("left").startswith("0 of 2 configurations")
