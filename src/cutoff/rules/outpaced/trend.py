"""Statistics of the judged run's own curve. They use lists, because numpy is slower on most curves, which are short."""

from typing import NamedTuple

from cutoff.rules.outpaced.rungs import RUNG_FRACTIONS, RUNGS_PER_DOUBLING


class Trend(NamedTuple):
    """A curve up to the judged report. `half_` values are those at about half of its epochs."""

    fraction: float  # Of the horizon.
    half_fraction: float
    report_count: int
    best: float
    half_best: float
    improvement: float  # Of the best score, in the last doubling of the epochs.
    previous_improvement: float  # In the doubling before that.
    total_improvement: float
    relative_rate: float  # The rate of improvement in the last quarter, divided by that in the last half.
    noise: float
    last_change: float
    drawdown: float  # The best score minus the last.
    stale_fraction: float  # The fraction of its epochs that came after the best.


def compute_noise(scores: list[float]) -> float:
    """Return the total variation of `scores` in excess of their net change, per step."""
    variation = 0.0
    previous = scores[0]
    for score in scores:
        variation += abs(score - previous)
        previous = score
    return max(0.0, variation - abs(scores[-1] - scores[0])) / max(1, len(scores) - 1)


def compute_trend(epochs: list[float], scores: list[float], horizon: float, rung: int) -> Trend:
    """Summarize a curve whose last report is the first to reach `rung`."""
    last = len(scores) - 1
    half = max(0, last - 1)
    while half and epochs[half - 1] / horizon >= RUNG_FRACTIONS[rung - RUNGS_PER_DOUBLING]:
        half -= 1
    quarter = max(0, (half + 1) // 2 - 1)
    recent = (half + last) // 2
    best = max(scores)
    half_best = max(scores[: half + 1])
    relative_rate = 0.0
    if best > half_best:
        relative_rate = (best - max(scores[: recent + 1])) / (best - half_best) * (last - half) / (last - recent)
    return Trend(
        fraction=epochs[last] / horizon,
        half_fraction=epochs[half] / horizon,
        report_count=last + 1,
        best=best,
        half_best=half_best,
        improvement=best - half_best,
        previous_improvement=half_best - max(scores[: quarter + 1]),
        total_improvement=best - scores[0],
        relative_rate=min(2.0, relative_rate),
        noise=compute_noise(scores[half:]),
        last_change=abs(scores[last] - scores[max(0, last - 1)]),
        drawdown=best - scores[last],
        stale_fraction=1 - epochs[scores.index(best)] / epochs[last],
    )
