import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sweeps import find_stop_epoch

from cutoff import ACT, Run


@pytest.mark.parametrize(
    ("beta", "expected"),
    [(0.25, [0.325, 0.422460, 0.495327, 0.551867, 0.597015]), (0.15, [0.235, 0.357817, 0.446655, 0.5139, 0.566572])],
)
def test_thresholds_match_published_values(beta, expected):
    assert ACT(10, beta=beta).threshold(np.arange(1, 6)) == pytest.approx(expected, abs=1e-6)


@given(st.integers(2, 10_000), st.floats(0, 0.99), st.floats(0, 5), st.floats(1, 1e5))
def test_threshold_matches_published_formula(n_classes, beta, zeta, epoch):
    base = 1 / n_classes + beta * (1 - 1 / n_classes)
    threshold = ACT(n_classes, beta, zeta).threshold(epoch)
    assert type(threshold) is float
    assert threshold == pytest.approx(1 - 1 / (1 / (1 - base) + zeta * (epoch - 1)), abs=1e-12)


def test_chance_and_ceiling():
    epochs = np.arange(1, 50)
    assert ACT(chance=0.1, ceiling=1).threshold(epochs) == pytest.approx(ACT(10).threshold(epochs), abs=1e-15)
    assert ACT(2, chance=0.9).threshold(1) == pytest.approx(0.925)
    assert ACT(10, ceiling=0.7).threshold([1, 1e9]) == pytest.approx([0.25, 0.7])


def test_threshold_is_lower_within_the_first_epoch():
    thresholds = ACT(2, zeta=5).threshold([0.01, 0.5, 1, 1.5])
    assert thresholds[0] > 0
    assert (np.diff(thresholds) > 0).all()
    assert Run(ACT(10)).report(0.5, 0.2).threshold == pytest.approx(0.1625)


def test_tolerance_covers_only_float32_rounding():
    assert not Run(ACT(10)).report(1, np.float32(0.325)).stop
    assert Run(ACT(10)).report(1, 0.324999).stop
    assert find_stop_epoch(Run(ACT(10)), [1.0000001] * 3) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "n_classes"),
        ({"n_classes": 1}, "at least 2"),
        ({"n_classes": 2.5}, "whole number"),
        ({"n_classes": 10, "beta": 1}, "beta"),
        ({"n_classes": 10, "beta": -0.1}, "beta"),
        ({"n_classes": 10, "zeta": -1}, "zeta"),
        ({"n_classes": 10, "zeta": float("nan")}, "zeta"),
        ({"n_classes": 2, "ceiling": 0.5}, "ceiling"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        ACT(**arguments)


def test_rejects_losses_percentages_and_epoch_zero():
    for options in ({"mode": "min"}, {"monitor": "val_loss"}, {"monitor": "val_loss", "mode": "max"}):
        with pytest.raises(ValueError, match="is a loss"):
            Run(ACT(10), **options)
    for run in (Run(ACT(10)), Run(max_epochs=10, n_classes=10)):
        with pytest.raises(ValueError, match="percentage"):
            run.report(1, 87.5)
    with pytest.raises(ValueError, match="count from 1"):
        ACT(10).threshold(np.arange(3))


def test_rule_is_picklable_and_immutable():
    assert pickle.loads(pickle.dumps(ACT(10) | ACT(3))) == ACT(10) | ACT(3)
    with pytest.raises(AttributeError):
        ACT(10).beta = 0.5
