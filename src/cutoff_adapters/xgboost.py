"""A callback for `xgboost.train`, `xgboost.cv` and the scikit-learn wrappers."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cutoff.extras import require_extra
from cutoff.metric import is_training_metric
from cutoff.monitor import AdapterType, Fingerprint, FitContext, define_adapter
from cutoff_adapters._boosting import Evaluation, Truncation, observe_round, select_dataset, start_boosting
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._datasets import fingerprint_arrays, sample_indices
from cutoff_adapters._distributed import run_on_rank_zero
from cutoff_adapters._introspection import is_rate_neutral

with require_extra("xgboost"):
    from xgboost import Booster, DMatrix, collective
    from xgboost.callback import EarlyStopping, TrainingCallback

__all__ = ["CutoffCallback"]

# The built-in metrics whose names do not imply their direction.
_MODES = {"pre": "max", "ams": "max", "mphe": "min", "quantile": "min", "expectile": "min"}


@dataclass
class _Call:
    """What is known of one call to `train` or `cv`."""

    start_round: int = 0  # `epoch` restarts at 0 with `xgb_model=`.
    training_datasets: frozenset[str] = frozenset()
    maximize: bool | None = None  # It applies to `last_metric`.
    last_metric: str | None = None
    has_early_stopping: bool = False
    is_distributed: bool = False
    truncation: Truncation = field(default_factory=Truncation)

    def get_mode(self, name: str) -> str | None:
        if self.maximize is not None and self.last_metric in (name, name.partition("-")[2]):
            return "max" if self.maximize else "min"
        return _MODES.get(re.sub(r"@.*", "", name).rpartition("-")[2])


@define_adapter
class CutoffCallback(TrainingCallback, AdapterType):
    """Stop boosting that is doomed or has diverged. Rounds are epochs, and the options are those of `cutoff.Watcher`.

    `monitor` is "logloss" or "validation_0-logloss". As in XGBoost it defaults to the last metric.
    The trees after the best round are dropped, unless `restore_best_weights` is False.
    """

    restore_best_weights: bool | None = None

    _call: _Call = field(default_factory=_Call, init=False, repr=False)

    def before_training(self, model: Any) -> Any:
        is_cv = not isinstance(model, Booster)
        arguments = get_caller_locals("cv" if is_cv else "train", "xgboost")
        evals = arguments.get("evals") or []
        callbacks = arguments.get("callbacks") or []
        patiences = [each.rounds for each in callbacks if isinstance(each, EarlyStopping)]
        self._call = call = _Call(
            start_round=model.num_boosted_rounds(),
            training_datasets=frozenset(name for data, name in evals if data is arguments.get("dtrain")),
            maximize=arguments.get("maximize"),
            has_early_stopping=bool(patiences),
            is_distributed=collective.get_world_size() > 1,
        )
        rounds = arguments.get("num_boost_round")
        datasets = {"test": arguments.get("dtrain")} if is_cv else {name: data for data, name in evals}
        context = FitContext(
            horizon=call.start_round + rounds if rounds else None,
            start_epoch=call.start_round,
            captured=dict(arguments.get("params") or {}) | {"n_estimators": rounds},
            get_fingerprint=partial(_compute_fingerprint, datasets | _get_wrapper_datasets(), call.training_datasets),
            early_stopping_patience=min(patiences, default=None),
            has_constant_rate=bool(callbacks) and is_rate_neutral(callbacks, "xgboost"),
            get_mode=call.get_mode,
        )
        fixed_booster = _get_fixed_booster(model.cvfolds[0].bst if is_cv else model)
        call.truncation = self._run_synchronized(
            lambda: start_boosting(self, context, self.restore_best_weights, fixed_booster)
        )
        self.training.abandon_when_freed(arguments.get("callbacks_container" if is_cv else "cb_container"))
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        call = self._call
        is_cv = not isinstance(model, Booster)
        evaluations = []
        for dataset, metrics in evals_log.items():
            is_training_data = dataset in call.training_datasets or is_training_metric(dataset)
            for metric, scores in metrics.items():
                value = scores[-1][0] if is_cv else scores[-1]  # `cv` logs a mean and a deviation.
                evaluations.append(Evaluation(dataset, metric, value, is_training_data))
                call.last_metric = metric
        rounds = call.start_round + epoch + 1
        is_stopped: bool = self._run_synchronized(
            lambda: observe_round(self.training, rounds, evaluations, default_index=-1)
        )
        return self._should_end_cv(model, epoch) if is_cv else is_stopped

    def _should_end_cv(self, model: Any, epoch: int) -> bool:
        """A stopped `cv` keeps its results up to `best_iteration`, and raises if there is none."""
        if not self.stopped and epoch + 1 != self.training.horizon:
            return False
        last_index = self._get_last_index()
        if last_index is not None:
            model.best_iteration = last_index
        elif self.stopped and model.attr("best_iteration") is None:
            model.best_iteration = epoch
        return self.stopped or last_index is not None

    def after_training(self, model: Any) -> Any:
        self._run_synchronized(self.training.end_fit)
        last_index, best_value = self._run_synchronized(lambda: (self._get_last_index(), self.best_value))
        if not isinstance(model, Booster):
            return model
        if last_index is not None and last_index < model.num_boosted_rounds():
            model = model[: last_index + 1]
            model.set_attr(best_iteration=str(last_index), best_score=str(best_value))
        elif self._call.start_round and not self._call.has_early_stopping:
            model.set_attr(best_iteration=None, best_score=None)  # Those of an earlier fit would hide the new rounds.
        return model

    def _get_last_index(self) -> int | None:
        return self._call.truncation.get_last_index(self.training, self._call.has_early_stopping)

    def _run_synchronized(self, action: Callable[[], Any]) -> Any:
        if not self._call.is_distributed:
            return action()
        return run_on_rank_zero(self, collective.get_rank() == 0, lambda data: collective.broadcast(data, 0), action)


def _get_wrapper_datasets() -> dict[str, Any]:
    """Return the `eval_set` of a scikit-learn wrapper, whose own matrices are quantized by the training data."""
    eval_set = get_caller_locals("fit", "xgboost").get("eval_set") or []
    return {f"validation_{index}": pair for index, pair in enumerate(eval_set)}


def _compute_fingerprint(datasets: dict[str, Any], training_names: frozenset[str], metric: str) -> Fingerprint | None:
    data = select_dataset(datasets, training_names, metric)
    if not isinstance(data, DMatrix):
        return fingerprint_arrays(*data)
    # Its subclasses hold only quantized values, and cannot be sliced.
    sample = data.slice(sample_indices(data.num_row()), allow_groups=True) if type(data) is DMatrix else None
    return fingerprint_arrays(None if sample is None else sample.get_data(), data.get_label())


def _get_fixed_booster(booster: Booster) -> str | None:
    """Return the name of a booster whose later rounds change the earlier ones."""
    learner = json.loads(booster.save_config())["learner"]["gradient_booster"]
    if learner["name"] != "gbtree":
        return str(learner["name"])
    dropout = learner.get("dart_train_param", {})
    return "dart" if float(dropout.get("rate_drop", 0)) > 0 or dropout.get("one_drop") == "1" else None
