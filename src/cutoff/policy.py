"""A rule with its options. `Policy.decide` makes every decision, live or replayed."""

import copy
import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from cutoff.curve import History
from cutoff.decision import Decision
from cutoff.errors import MetricError, MissingParameterError
from cutoff.metric import Mode, infer_mode, is_accuracy, resolve_mode
from cutoff.record import PolicyConfig
from cutoff.rules import ACT, Outpaced, PeerSnapshot, Progress, Rule, Stalled, Unrecoverable, Verdict, evaluate_rule
from cutoff.rules.serialization import decode_rule, encode_rule
from cutoff.state import StopCause
from cutoff.validation import validate_integer, validate_number

# A metric that is still undefined after this fraction of the horizon has diverged.
_MAX_UNDEFINED_FRACTION = 1 / 3
_DIVERGENCE = Verdict(fires=True, reason="diverged", detail="training has diverged", cause=StopCause.DIVERGENCE)


def resolve_rule_mode(mode: str | None, monitor: str | None, rule: Rule | None, n_classes: int | None) -> Mode:
    """Return the metric's direction. Where its name implies none, ACT or `n_classes` implies an accuracy."""
    implies_accuracy = n_classes is not None or (isinstance(rule, Rule) and rule.needs.accuracy)
    if mode is None and implies_accuracy and not infer_mode(monitor or ""):
        return "max"
    return resolve_mode(mode, monitor)


def build_default_rule(mode: Mode, monitor: str | None, n_classes: int | None, has_constant_rate: bool = False) -> Rule:
    """Return the rule of a standalone run: stalled, and for an accuracy also under the ACT threshold.

    Unless the run `has_constant_rate`, it must also be unlikely to recover when its learning rate decays.
    """
    if mode == "max" and n_classes is not None:
        return ACT(n_classes) & (Stalled() if has_constant_rate else Unrecoverable(chance=1 / n_classes))
    if mode == "max" and is_accuracy(monitor):
        raise MissingParameterError(f"The default rule for {monitor!r} needs the class count", "n_classes")
    return Stalled() if has_constant_rate else Unrecoverable()


@dataclass(frozen=True)
class Policy:
    rule: Rule
    mode: Mode
    monitor: str | None = None
    max_epochs: float | None = None
    grace: float = 0
    patience: int = 1
    dry_run: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def config(self) -> PolicyConfig:
        """The policy as JSON data, which is stored with each stop."""
        return self.to_dict() | {"rule": encode_rule(self.rule)}

    def matches_config(self, config: PolicyConfig | None) -> bool:
        return _is_subset(config, self.config)

    def judge_report(
        self, history: History, index: int, peers: PeerSnapshot | None, last_stoppable_epoch: float = 0.0
    ) -> Verdict | None:
        progress = Progress(history, index, self.max_epochs, peers, self.grace, last_stoppable_epoch)
        return evaluate_rule(self.rule, progress)

    def decide(
        self,
        history: History,
        index: int,
        misses: int,
        *,
        can_stop: bool = True,
        diverged: bool = False,
        peers: PeerSnapshot | None = None,
        last_stoppable_epoch: float = 0.0,
    ) -> Decision:
        """Judge the report at `index`, which follows `misses` consecutive misses. Abstaining keeps that count."""
        epoch = history.epochs[index]
        value = history.sign * history.scores[index]
        if not math.isfinite(value):
            if can_stop and (diverged or not self._is_undefined(history, index)):
                return self._build_stop(_DIVERGENCE, epoch, value)
            return Decision(False, epoch, value, misses=misses)
        verdict = self.judge_report(history, index, peers, last_stoppable_epoch)
        if verdict is None:
            return Decision(False, epoch, value, misses=misses)
        misses = misses + 1 if verdict.fires and epoch > self.grace else 0
        threshold = None if verdict.threshold is None else history.sign * verdict.threshold
        if verdict.fires and can_stop and (verdict.is_immediate or misses >= max(1, self.patience)):
            return self._build_stop(verdict, epoch, value, threshold, misses)
        return Decision(False, epoch, value, None, threshold, verdict.peers, "", verdict.leader, verdict.worth, misses)

    def decide_start(self, peers: PeerSnapshot) -> Decision | None:
        """Return the decision to skip a run, if it has lost before its first report."""
        verdict = self.rule.judge_start(peers)
        return None if verdict is None else self._build_stop(verdict._replace(cause=StopCause.COMPARISON), 0.0, None)

    def count_misses(self, history: History, index: int) -> int:
        """Return the number of consecutive misses before the report at `index`, by the run's own curve."""
        misses = 0
        for earlier in range(index if self.patience > 1 else 0):
            misses = self.decide(history, earlier, misses, can_stop=False).misses
        return misses

    def _build_stop(
        self, verdict: Verdict, epoch: float, value: float | None, threshold: float | None = None, misses: int = 0
    ) -> Decision:
        shared = {name: getattr(verdict, name) for name in ("reason", "peers", "detail", "leader", "worth", "cause")}
        return Decision(not self.dry_run, epoch, value, threshold=threshold, misses=misses, **shared)

    def _is_undefined(self, history: History, index: int) -> bool:
        """Tell whether a NaN is a metric that has no value yet, like a precision before any positive prediction."""
        epoch = history.epochs[index]
        if not math.isnan(history.scores[index]) or history.last_gain(index) >= 0:
            return False
        if self.mode == "min" or is_accuracy(self.monitor):
            return False
        if epoch <= self.grace:
            return True
        return self.monitor is not None and epoch <= _MAX_UNDEFINED_FRACTION * (self.max_epochs or math.inf)


def decode_sweep_policy(config: PolicyConfig | None) -> Policy | None:
    """Return a stored policy with the built-in parts of its rule, or None if none of those compares runs."""
    options = dict(config or {})
    rule = decode_rule(options.pop("rule", {}))
    return Policy(rule, **options) if rule is not None and rule.needs.peers else None


def _is_subset(stored: Any, current: Any) -> bool:
    """A migrated config lacks what its format did not record, such as the hash of a function."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(key in current and _is_subset(value, current[key]) for key, value in stored.items())
    return bool(stored == current)


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """The options of `Run`, `Sweep` and the adapters, validated when they are given. None means the default."""

    rule: Rule | None = None
    max_epochs: float | None = None
    strictness: str | float | None = None
    grace: float | None = None
    patience: int | None = None
    dry_run: bool | None = None
    repeats: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule | None):
            raise TypeError(
                f"rule must be a cutoff rule such as ACT(n_classes=10), got {self.rule!r}. "
                "Wrap a function of the epoch in cutoff.Threshold."
            )
        if self.max_epochs is not None:
            validate_number("max_epochs", self.max_epochs, above=0)
        if self.strictness is not None:
            Outpaced(self.strictness)
        if self.grace is not None:
            validate_number("grace", self.grace, minimum=0)
        if self.patience is not None:
            validate_integer("patience", self.patience, minimum=0)
        if self.repeats is not None:
            validate_integer("repeats", self.repeats, minimum=1)

    def override(self, **options: Any) -> PolicyOptions:
        """Return a copy with the `options` that are not None."""
        for name in options.keys() - vars(self).keys():
            raise TypeError(f"Unknown option {name!r}: a run can set {', '.join(vars(self))}.")
        return copy.replace(self, **{name: value for name, value in options.items() if value is not None})

    def build_standalone_policy(self, mode: str | None, monitor: str | None, n_classes: int | None) -> Policy:
        if self.rule is not None and self.rule.needs.peers:
            problem = f"{self.rule!r} compares a run with others"
            raise MissingParameterError(problem, "sweep", "give the rule to a Sweep")
        for name in ("strictness", "repeats"):
            if getattr(self, name) is not None:
                raise MissingParameterError(f"{name} sets how a run is compared with others", "sweep")
        mode = resolve_rule_mode(mode, monitor, self.rule, n_classes)
        rule = build_default_rule(mode, monitor, n_classes) if self.rule is None else self.rule
        return self._build_policy(rule, mode, monitor)

    def build_sweep_policy(self, mode: str | None, monitor: str | None) -> Policy:
        """A rule that does not compare runs applies in addition to the comparison."""
        rule = self.rule
        if rule is None or not rule.needs.peers:
            comparison = Outpaced() if self.strictness is None else Outpaced(self.strictness)
            rule = comparison if rule is None else comparison | rule
        return self._build_policy(rule, resolve_mode(mode, monitor), monitor)

    def _build_policy(self, rule: Rule, mode: Mode, monitor: str | None) -> Policy:
        if self.max_epochs is None and rule.needs.horizon:
            raise MissingParameterError("cutoff needs to know how long a full run is", "max_epochs")
        validate_rule_metric(rule, mode, monitor)
        return Policy(
            rule=rule,
            mode=mode,
            monitor=monitor,
            max_epochs=None if self.max_epochs is None else float(self.max_epochs),
            grace=float(self.grace or 0),
            patience=1 if self.patience is None else int(self.patience),
            dry_run=bool(self.dry_run),
        )


def validate_rule_metric(rule: Rule | None, mode: str | None, monitor: str | None) -> None:
    """Raise if `rule` cannot judge the metric."""
    is_loss = mode == "min" or infer_mode(monitor or "") == "min"
    if is_loss and rule is not None and rule.needs.accuracy:
        raise MetricError(
            f"ACT needs an accuracy, but {repr(monitor) if monitor else 'the metric'} is a loss: "
            "monitor an accuracy, or leave out the rule."
        )
