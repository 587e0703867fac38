"""Regression tests of `weights.json` on sweeps recorded for this project. The tolerances allow for a refit."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.sweeps import make_rising_curve, report_values, train_round_robin

from cutoff import Sweep
from cutoff.errors import FormatError
from cutoff.rules.outpaced.network import WEIGHTS_FILE, load_network

pytestmark = pytest.mark.filterwarnings("ignore:The value .* is far better")
RECORDED_DIRECTORY = Path(__file__).parent / "recorded"
SWEEP_COUNT = 12
RUN_COUNT = 40
# The fraction of epochs trained and the number of sweeps that keep the best run: sequential, then fully parallel.
EXPECTED = {
    "boosting-coats-auc": [(0.29, 12), (0.32, 12)],
    "boosting-pixel-rmse": [(0.40, 12), (0.24, 8)],
    "recipes-cnn-sgd-cosine": [(0.44, 12), (0.52, 12)],
    "recipes-lm-adamw-cosine": [(0.35, 11), (0.44, 12)],
    "recipes-overfit-adamw-constant": [(0.54, 12), (0.45, 12)],
    "recipes-pairs-sgd-step": [(0.41, 12), (0.33, 11)],
}


def simulate_sweep(curves, worker_count=1):
    """Return the fraction of the epochs that was trained, and whether the best value was reached."""
    decisions = train_round_robin([Sweep(mode="max", max_epochs=curves.shape[1])], curves, worker_count)
    return len(decisions) / curves.size, np.nanmax([decision.value for _, decision in decisions]) == np.nanmax(curves)


def evaluate_recorded_task(task, worker_count):
    stored = np.load(RECORDED_DIRECTORY / f"{task}.npz")
    scores = stored["values"].astype(float) * (1 if stored["mode"] == "max" else -1)
    random = np.random.RandomState(0)
    sweeps = [random.permutation(scores)[:RUN_COUNT] for _ in range(SWEEP_COUNT)]
    return np.mean([simulate_sweep(curves, worker_count) for curves in sweeps], axis=0)


@pytest.mark.parametrize("task", EXPECTED)
def test_recorded_sweeps_keep_the_best_run_at_the_expected_compute(task):
    for worker_count, (expected_compute, expected_kept_count) in zip((1, RUN_COUNT), EXPECTED[task], strict=True):
        compute, kept_fraction = evaluate_recorded_task(task, worker_count)
        assert compute == pytest.approx(expected_compute, abs=0.03)
        assert round(kept_fraction * SWEEP_COUNT) >= expected_kept_count - 1


def test_a_sweep_with_late_onsets_keeps_the_best_run():
    random = np.random.RandomState(0)
    is_best_kept = []
    for _ in range(SWEEP_COUNT):
        delays = random.randint(0, 15, 30)
        curves = [[0.0] * delay + make_rising_curve(random.uniform(0.7, 0.9), 50 - delay) for delay in delays]
        is_best_kept.append(simulate_sweep(curves + random.normal(0, 0.001, (30, 50)))[1])
    assert np.mean(is_best_kept) >= 0.85


def test_peers_with_longer_horizons_are_aligned_by_epoch():
    sweep = Sweep(mode="max")
    for index in range(10):
        sweep.add(
            str(index), range(1, 101), make_rising_curve(0.8 + index / 1000, 100, time_constant=8), max_epochs=100
        )
    assert not report_values(sweep.run(max_epochs=20), make_rising_curve(0.85, 20, time_constant=5)).stop


def collect_decisions(curves, get_params):
    sweep = Sweep(mode="max", max_epochs=20)
    return [report_values(sweep.run(str(index), params=get_params(index)), curve) for index, curve in enumerate(curves)]


def test_only_relevant_hyperparameters_change_decisions():
    random = np.random.RandomState(0)
    asymptotes = random.uniform(0.5, 0.9, 60)
    curves = [make_rising_curve(asymptote, time_constant=random.uniform(2, 5)) for asymptote in asymptotes]
    expected = collect_decisions(curves, lambda index: None)
    assert collect_decisions(curves, lambda index: {"constant": 1, "id": f"job-{index}"}) == expected
    assert collect_decisions(curves, lambda index: {"top": asymptotes[index]}) != expected
    categorical = [
        {"kind": "big"} if asymptote > 0.7 else {"odd": [index]} for index, asymptote in enumerate(asymptotes)
    ]
    assert collect_decisions(curves, lambda index: categorical[index]) != expected
    noisy = collect_decisions(curves, lambda index: {f"noise-{column}": random.uniform() for column in range(300)})
    assert sum(decision.epoch for decision in noisy) <= 1.03 * sum(decision.epoch for decision in expected)


def test_weights_for_reordered_features_are_rejected(tmp_path):
    stored = json.loads(WEIGHTS_FILE.read_text())
    stored["features"].reverse()
    (tmp_path / "weights.json").write_text(json.dumps(stored))
    with pytest.raises(FormatError, match="other features"):
        load_network(tmp_path / "weights.json")
