"""The small rules that need only a run's own curve."""

import math
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, fields

from cutoff.curve import add_min_delta
from cutoff.errors import MetricError
from cutoff.metric import to_float
from cutoff.rules.base import Needs, Progress, Rule, Verdict
from cutoff.state import StopCause
from cutoff.validation import validate_integer, validate_number

_FLOAT32_ROUNDING = 2.0**-23
# Fractional epochs such as 1/3 do not subtract exactly.
_EPOCH_ROUNDING = 1e-9
_MIN_PATIENCE = 3


def meets_threshold(score: float, threshold: float) -> bool:
    """Compare within float32 rounding, because frameworks log 0.325 as 0.32499998."""
    return score >= threshold or threshold - score <= _FLOAT32_ROUNDING * abs(score)


def judge_threshold(score: float, threshold: float, reason: str, detail: str) -> Verdict:
    return Verdict(
        fires=not meets_threshold(score, threshold), threshold=float(threshold), reason=reason, detail=detail
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class _MetricRule(Rule):
    """A rule on the metric itself. With `smoothing` it judges the median of that many reports."""

    smoothing: int = 1

    def __post_init__(self) -> None:
        validate_integer("smoothing", self.smoothing, minimum=1)

    def judge(self, progress: Progress) -> Verdict | None:
        if self.smoothing > 1:
            progress = progress._replace(history=progress.history.get_smoothed(int(self.smoothing)))
        return self._judge_smoothed(progress) if math.isfinite(progress.score) else None

    @abstractmethod
    def _judge_smoothed(self, progress: Progress) -> Verdict | None: ...

    def __repr__(self) -> str:
        """Leave out the keyword options that have their defaults."""
        positional = [item.name for item in fields(self) if not item.kw_only]
        keywords = [item.name for item in fields(self) if item.kw_only and getattr(self, item.name) != item.default]
        return (
            f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in positional + keywords)})"
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class _PatienceRule(_MetricRule):
    """A rule that waits for an improvement. The wait starts after the grace period, and once `after` is reached."""

    relative: bool = False
    after: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.after is not None:
            validate_number("after", self.after)

    def _judge_patience(self, progress: Progress, patience: float, min_delta: float) -> Verdict:
        history = progress.history
        first = self._find_first_index(progress)
        gain = history.last_gain(progress.at, min_delta, relative=self.relative, first=first)
        if gain < 0:
            return Verdict(fires=False)
        threshold = add_min_delta(history.scores[gain], min_delta, self.relative)
        if progress.epoch - history.epochs[gain] < patience - _EPOCH_ROUNDING:
            return Verdict(fires=False, threshold=threshold)
        detail = f"no improvement since epoch {history.epochs[gain]:.10g}"
        return Verdict(fires=True, threshold=threshold, reason="plateau", detail=detail)

    def _find_first_index(self, progress: Progress) -> int:
        history = progress.history
        after_grace = bisect_right(history.epochs, progress.grace)
        if self.after is None:
            return after_grace
        level = progress.sign * self.after

        def has_reached_level(index: int) -> bool:
            best = history.last_gain(index)
            return best >= 0 and meets_threshold(history.scores[best], level)

        return max(after_grace, bisect_left(range(progress.at + 1), True, key=has_reached_level))


@dataclass(frozen=True, repr=False)
class Plateau(_PatienceRule):
    """Stop when `patience` epochs have passed since the metric last improved by more than `min_delta`.

    Args:
        relative: Take `min_delta` as a share of the value to be improved on.
        smoothing: Judge the median of this many reports, so that one lucky epoch sets no record.
        after: Start waiting only once the metric has been this good.
    """

    patience: float
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("patience", self.patience, above=0)
        validate_number("min_delta", self.min_delta, minimum=0)

    def _judge_smoothed(self, progress: Progress) -> Verdict:
        return self._judge_patience(progress, self.patience, self.min_delta)


@dataclass(frozen=True, repr=False)
class Stalled(_PatienceRule):
    """A `Plateau` whose patience is a `share` of the horizon, and at least three epochs or three reports."""

    share: float = 1 / 3
    min_delta: float = field(default=0.0, kw_only=True)

    needs = Needs(horizon=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("share", self.share, above=0, maximum=1)
        validate_number("min_delta", self.min_delta, minimum=0)

    def _judge_smoothed(self, progress: Progress) -> Verdict | None:
        if progress.max_epochs is None or progress.epoch == progress.max_epochs:
            return None
        min_patience = float(_MIN_PATIENCE)
        if progress.at >= _MIN_PATIENCE:
            # Three whole epochs would never pass in a short fine-tuning run that evaluates many times in each.
            min_patience = min(min_patience, progress.epoch - progress.history.epochs[progress.at - _MIN_PATIENCE])
        return self._judge_patience(progress, max(min_patience, self.share * progress.max_epochs), self.min_delta)


@dataclass(frozen=True, repr=False)
class Target(_MetricRule):
    """Stop as soon as the metric is as good as `value`. The run counts as finished, not cut."""

    value: float

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("value", self.value)

    def _judge_smoothed(self, progress: Progress) -> Verdict:
        threshold = progress.sign * self.value
        fires = meets_threshold(progress.score, threshold)
        return Verdict(fires, threshold, "target", "the target is reached", is_immediate=True, cause=StopCause.TARGET)


@dataclass(frozen=True)
class TimeLimit(Rule):
    """Stop at the first evaluation after `seconds` of training, counted across resumes."""

    seconds: float

    def __post_init__(self) -> None:
        validate_number("seconds", self.seconds, above=0)

    def judge(self, progress: Progress) -> Verdict:
        fires = progress.history.seconds[progress.at] >= self.seconds
        return Verdict(
            fires, reason="time_limit", detail=f"the limit of {self.seconds:g} s is spent", is_immediate=True
        )


@dataclass(frozen=True, repr=False)
class Threshold(_MetricRule):
    """Stop when the metric is worse than `function(epoch)`, which may return None. `name` is the reason code."""

    function: Callable[[float], float | None]
    name: str = "threshold"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise TypeError(f"Threshold needs a function of the epoch, got {self.function!r}.")

    def _judge_smoothed(self, progress: Progress) -> Verdict | None:
        returned = self.function(progress.epoch)
        if returned is None:
            return None
        threshold = to_float(returned, self.name)
        if math.isnan(threshold):
            raise MetricError(f"The function of {self.name!r} gave NaN at epoch {progress.epoch:g}: return None.")
        return judge_threshold(progress.score, progress.sign * threshold, self.name, "worse than the threshold")
