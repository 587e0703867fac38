"""Axis scales that expand the range in which runs differ, and clipping of curves to those scales."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cutoff.curve import Curve, FloatArray, get_sign
from cutoff.metric import Mode

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_MAGNITUDE = 1e150
_MAX_POINT_COUNT = 400


def set_x_scale(ax: Axes, horizon: float) -> None:
    """Use a square-root scale for a long `horizon`, because most cuts are early."""
    if horizon >= 30:
        ax.set_xscale("function", functions=(lambda x: np.sqrt(np.maximum(x, 0)), np.square))
        ticks = [step * 10**power for power in range(int(np.log10(horizon)) + 1) for step in (1, 2, 5)]
        ticks = [tick for tick in ticks if horizon / 120 <= tick < 0.8 * horizon] + [horizon]
        ax.set_xticks(ticks, [f"{tick:,.6g}" for tick in ticks])
    else:
        ax.locator_params("x", nbins=10, integer=True, steps=[1, 2, 5, 10])
    ax.set_xlim(horizon / 250 if horizon >= 30 else 0, 1.02 * horizon)


def set_y_scale(ax: Axes, curves: Sequence[Curve], mode: Mode) -> None:
    """Fit the limits to the typical runs, so that a diverging loss does not compress the other curves."""
    sign = get_sign(mode)
    run_scores = [sign * curve.values[np.abs(curve.values) < MAX_MAGNITUDE] for curve in curves]
    run_scores = [scores for scores in run_scores if len(scores)] or [sign * np.array([0.0, 1.0])]
    best = max(scores.max() for scores in run_scores)
    worst = min(scores.min() for scores in run_scores)
    typical_start = np.quantile([scores[0] for scores in run_scores], 0.35, method="higher")
    if 0 < 4 * (best - typical_start) < best - worst:
        worst = typical_start - (best - typical_start)
    low, high = sorted((sign * best, sign * worst))
    if mode == "min" and low > 1e-30 and high > 5 * low:
        ax.set_yscale("log")
        ax.set_ylim(low / (high / low) ** 0.05, high * (high / low) ** 0.05)
        ax.locator_params("y", subs=(1, 2, 5) if high < 1000 * low else (1,))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("")
    elif mode == "max" and low >= 0 and 0.95 < high < 1 and 1 - low > 8 * (1 - high):
        # Accuracies cluster just below 1, so scale by the logarithm of the error rate.
        ax.set_yscale("function", functions=(lambda y: -np.log(np.maximum(1 - y, 1e-12)), lambda y: 1 - np.exp(-y)))
        ax.set_ylim(1 - 1.1 * (1 - low), 1 - 0.85 * (1 - high))
        ticks = [1 - step / 10**power for power in range(7) for step in (1, 0.5, 0.2)]
        ticks = [tick for tick in ticks if ax.get_ylim()[0] <= tick <= ax.get_ylim()[1]]
        ax.set_yticks(ticks, [f"{tick:.8g}" for tick in ticks])
    else:
        margin = 0.05 * (high - low) or 0.05 * abs(high) or 1
        ax.set_ylim(low - margin, high + margin)


def sample_points(ax: Axes, curve: Curve, start_epoch: float = 0) -> FloatArray:
    """Return the points of `curve` from `start_epoch` on, downsampled if there are many."""
    indices = np.flatnonzero(curve.epochs >= start_epoch)
    if len(indices) > _MAX_POINT_COUNT:
        indices = indices[np.unique(np.linspace(0, 1, _MAX_POINT_COUNT) ** 2 * (len(indices) - 1) // 1).astype(int)]
    return np.column_stack([curve.epochs[indices], clip_values(ax, curve.values[indices])])


def clip_values(ax: Axes, values: FloatArray) -> FloatArray:
    """Clip `values` that are so far outside the y limits that rendering them could overflow."""
    low, high = ax.get_ylim()
    return np.clip(values, low - 1e3 * (high - low), high + 1e3 * (high - low))
