"""Validates an adapter's options, and creates a `Run` from them."""

import copy
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from cutoff.errors import MissingParameterError, UnwritableDirectoryError, warn_user
from cutoff.metric import infer_mode, is_accuracy, validate_same_metric
from cutoff.monitor.context import FitContext
from cutoff.monitor.options import AdapterOptions
from cutoff.policy import PolicyOptions, build_default_rule, resolve_rule_mode
from cutoff.rules import ACT
from cutoff.run import Run
from cutoff.storage import validate_writable
from cutoff.sweep import Sweep
from cutoff.sweep.attempts import validate_run_name
from cutoff.sweep.tasks import validate_task

# Hyperparameters that distinguish the repeats of one configuration, and so must not distinguish configurations.
_PER_REPEAT_PARAM = re.compile(
    r"(^|[_.])(seed|random_state|k?fold|repeat|run_name|(output|log|logging|save|ckpt|checkpoint)_?(dir|path))"
    r"(_?(id|idx|index|number))?$",
    re.IGNORECASE,
)


def _drop_per_repeat_params(params: Any) -> Any:
    if not isinstance(params, Mapping):
        return params
    return {
        key: _drop_per_repeat_params(value) for key, value in params.items() if not _PER_REPEAT_PARAM.search(str(key))
    }


class RunFactory:
    """`options` is a copy for one fit, in which a directory is an absolute `Path`."""

    def __init__(self, options: AdapterOptions, *, compares: bool) -> None:
        if not isinstance(options.monitor, str | None):
            raise TypeError(f"monitor must be a metric's name, got {options.monitor!r}. Give a rule as rule=.")
        if not isinstance(options.sweep, Sweep | Path | None):
            raise TypeError(f"sweep must be a directory or a cutoff.Sweep, got {options.sweep!r}.")
        validate_run_name(options.name)
        validate_task(options.task)
        for name in "repeat", "task":
            if getattr(options, name) is not None and not compares:
                raise MissingParameterError(f"{name} sets how a run is compared with others", "sweep")
        if options.n_classes is not None:
            ACT(options.n_classes)
        self.options = options
        self._compares = compares
        self.sweep = options.sweep
        self.mode = None if options.mode == "auto" else options.mode
        self._overrides = {field.name: getattr(options, field.name) for field in fields(PolicyOptions)}
        inherited = self.sweep.options if isinstance(self.sweep, Sweep) else PolicyOptions()
        self.policy_options = inherited.override(**self._overrides)
        if isinstance(self.sweep, Sweep):
            reconcile_mode(self.sweep, options.monitor, self.mode)

    def open_existing_sweep(self) -> Sweep | None:
        """Return the sweep, unless it is a directory in which none has been started."""
        if not isinstance(self.sweep, Path):
            return self.sweep
        if Sweep.exists(self.sweep):
            return Sweep(self.sweep, verbose=self.options.verbose)
        validate_writable(self.sweep)
        return None

    def create_sweep(self, metric: str, mode: str | None) -> Sweep:
        assert isinstance(self.sweep, Path)
        try:
            return Sweep(self.sweep, mode=mode, monitor=metric, verbose=self.options.verbose)
        except UnwritableDirectoryError as error:
            warn_user(f"{error} This run trains on without being compared.")
            return Sweep(mode=mode, monitor=metric)

    def get_horizon(self, framework_horizon: float | None = None) -> float | None:
        """Return the length of a full run: the adapter's, else the sweep's, else the framework's."""
        return self.policy_options.max_epochs or framework_horizon

    def validate_early(self, *, can_get_mode: bool) -> None:
        """Validate the options before a fit. What a framework or a directory may state later is assumed to be valid."""
        metric = self.options.monitor
        mode = self.mode or (self.sweep.mode if isinstance(self.sweep, Sweep) else None)
        if can_get_mode or self.sweep is not None:
            mode = mode or infer_mode(metric or "") or "max"
        n_classes = 2 if self.needs_class_count(metric) else self.options.n_classes
        self.validate_options(metric, mode, self.get_horizon(1), n_classes)

    def validate_options(
        self, metric: str | None, mode: str | None, horizon: float | None, n_classes: int | None
    ) -> None:
        """Raise what creating the run would raise later."""
        options = self.policy_options.override(max_epochs=horizon)
        if metric is None and mode is None:
            mode = "max"
        if not self._compares:
            options.build_standalone_policy(mode, metric, n_classes)
        else:
            options.build_sweep_policy(mode, metric)

    def needs_class_count(self, metric: str | None) -> bool:
        """Tell whether the default rule needs a class count that the user has not given."""
        return (
            not self._compares and self.options.n_classes is None and self.options.rule is None and is_accuracy(metric)
        )

    def ignores_class_count(self, metric: str | None, mode: str | None) -> bool:
        """Tell whether `n_classes` was given where the default rule for an accuracy does not apply."""
        is_loss = (mode or infer_mode(metric or "")) == "min"
        return self.options.n_classes is not None and (is_loss or self.policy_options.rule is not None)

    def create_standalone_run(self, context: FitContext, metric: str, mode: str | None, n_classes: int | None) -> Run:
        overrides: dict[str, Any] = self._overrides | {"max_epochs": self.get_horizon(context.horizon)}
        if overrides["rule"] is None:
            rule_mode = resolve_rule_mode(mode, metric, None, n_classes)
            overrides["rule"] = build_default_rule(rule_mode, metric, n_classes, context.has_constant_rate)
        options = {name: value for name, value in overrides.items() if value is not None}
        return Run(n_classes=n_classes, mode=mode, monitor=metric, **options)

    def create_sweep_run(self, sweep: Sweep, context: FitContext, key: str | None, resume: bool | None) -> Run:
        """`key` names the run to resume where the user named none."""
        options = self.options
        overrides: dict[str, Any] = self._overrides | {"max_epochs": self.get_horizon(context.horizon)}
        if options.n_classes is not None and not self.ignores_class_count(sweep.monitor, sweep.mode):
            overrides["rule"] = build_default_rule(
                sweep.mode, sweep.monitor, options.n_classes, context.has_constant_rate
            )
        is_repeat = options.repeat is not None
        return sweep.run(
            options.name or key,
            params=options.params,
            captured=_drop_per_repeat_params(context.captured) if is_repeat else context.captured,
            repeat=options.repeat,
            resume=resume,
            task=options.task,
            fingerprint=context.fingerprint,
            early_stopping_patience=context.early_stopping_patience,
            unit=context.unit,
            proxy=context.is_proxy,
            search=context.search,
            **overrides,
        )


def copy_options(adapter: Any, overrides: Mapping[str, Any]) -> AdapterOptions:
    """Read the options from an adapter's attributes, which frameworks and users may have changed."""
    options = AdapterOptions(**{field.name: getattr(adapter, field.name) for field in fields(AdapterOptions)})
    if options.repeat is not None:
        options.params = _drop_per_repeat_params(options.params)
    return copy.replace(options, **overrides)


def reconcile_mode(sweep: Sweep | None, metric: str | None, mode: str | None) -> str | None:
    """Return the direction that the adapter or the sweep states. Raise if they track different metrics."""
    if sweep is None:
        return mode
    validate_same_metric(sweep.folder, sweep.mode, sweep.monitor, mode, metric)
    return sweep.mode
