"""The default rule of one run waits for a decay of the learning rate, unless the run cannot recover."""

import pickle

import numpy as np
import pytest
from support.sweeps import find_stop_epoch

from cutoff import ACT, Run, Stalled
from cutoff.policy import build_default_rule
from cutoff.rules.serialization import decode_rule, encode_rule


def make_decayed_losses(epoch_count, decay_fraction, cooldown_fraction, seed):
    """Return losses that reach a noisy plateau early, and fall further once the decay starts."""
    fractions = np.arange(1, epoch_count + 1) / epoch_count
    decay = np.clip((fractions - decay_fraction) / cooldown_fraction, 0, 1)
    noise = np.random.default_rng(seed).normal(0, 0.01, epoch_count)
    return 0.3 + 0.6 * np.exp(-(fractions - fractions[0]) * 40) - 0.1 * decay + noise * (1 - decay)


@pytest.mark.parametrize("epoch_count", [20, 200, 1500])
@pytest.mark.parametrize(("decay_fraction", "cooldown_fraction"), [(0.5, 1e-9), (0.75, 1e-9), (0.9, 1e-9), (0.8, 0.2)])
def test_plateau_before_a_decay_is_not_stopped(epoch_count, decay_fraction, cooldown_fraction):
    for seed in range(3):
        losses = make_decayed_losses(epoch_count, decay_fraction, cooldown_fraction, seed)
        assert find_stop_epoch(Run(mode="min", max_epochs=epoch_count), losses) is None
        assert find_stop_epoch(Run(n_classes=10, max_epochs=epoch_count), 1 - losses) is None


NOISE = np.random.default_rng(0).normal(0, 0.005, 60)
DOOMED_RUNS = {
    "constant loss": ("min", [2.3] * 60),
    "noisy loss that never falls": ("min", 2.3 + NOISE),
    "overfitting loss": ("min", np.r_[np.linspace(2.0, 0.5, 10), np.linspace(0.5, 0.9, 50)] + NOISE),
    "exploding loss": ("min", np.r_[np.linspace(2.0, 0.5, 10), 10.0 ** np.arange(0, 300, 6)]),
    "accuracy at chance": ("max", np.r_[0.12, 0.1 + NOISE[1:]]),
    "majority class": ("max", [0.6] * 60),
    "collapsed accuracy": ("max", np.r_[np.linspace(0.2, 0.8, 10), [0.1] * 50]),
}


@pytest.mark.parametrize(("mode", "values"), DOOMED_RUNS.values(), ids=DOOMED_RUNS)
def test_doomed_run_is_stopped_as_early_as_at_a_constant_rate(mode, values):
    run = Run(mode=mode, n_classes=10, max_epochs=60)
    constant_rate_run = Run(build_default_rule(mode, None, 10, has_constant_rate=True), mode=mode, max_epochs=60)
    assert find_stop_epoch(run, values) == find_stop_epoch(constant_rate_run, values) < 60
    assert run.decision.reason == ("act&plateau" if mode == "max" else "plateau")


def test_constant_rate_stops_on_any_plateau():
    assert build_default_rule("max", None, 10, has_constant_rate=True) == ACT(10) & Stalled()
    assert build_default_rule("min", None, None, has_constant_rate=True) == Stalled()


@pytest.mark.parametrize("mode", ["min", "max"])
def test_default_rule_survives_pickling_and_encoding(mode):
    rule = build_default_rule(mode, None, 10)
    assert pickle.loads(pickle.dumps(rule)) == decode_rule(encode_rule(rule)) == rule
