"""Classification of columns by name."""

import functools
import re
from collections.abc import Iterable, Sequence

from cutoff.metric import infer_mode

# Normalized column names, in order of preference.
EPOCH = ("epoch", "trainepoch", "epochnumber", "epochnum", "epochno", "currentepoch", "trainingiteration", "round")
STEP = ("trainerglobalstep", "trainglobalstep", "globalstep", "step", "iteration", "iter", "nit", "totaltimesteps")
# These are often hyperparameters, so they are counters only if no other counter column exists.
PLURALS = ("epochs", "steps", "iterations")
RUN = (
    *("runid", "runuuid", "run", "runname", "trialid", "trial", "trialnumber", "trialname", "configid", "config"),
    *("experiment", "experimentname", "name", "model", "modelname", "version", "id"),
)
REPEAT = ("fold", "cvfold", "foldid", "foldindex", "seed", "randomseed", "randomstate", "repeat", "repetition")
KEY = ("key", "metric", "metricname", "tag", "variable")
VALUE = ("value", "metricvalue")
TOTALS = ("total", "totals", "grandtotal", "sum", "mean", "average", "avg", "median", "min", "max", "std")
TIME = (
    *("timetotals", "seconds", "elapsed", "elapsedtime", "elapsedseconds", "runtime", "relativetimeprocess"),
    *("time", "times", "epochtime", "duration", "walltime", "timestamp"),
)
_COUNTERS = {*EPOCH, *STEP, *PLURALS}
_OTHER_METRIC = re.compile(r"lr|learning.?rate|score|(train|val|valid|validation|eval|test)([\W_].*)?", re.IGNORECASE)


@functools.lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Remove case, whitespace and punctuation, so that "Val Accuracy" equals "val_accuracy"."""
    return re.sub(r"[\W_]+", "", name.casefold())


def strip_namespace(name: str) -> str:
    """Return "step" for "eval/step". A chart column "<run> - eval/step" belongs to one run and is unchanged."""
    return name if " - " in name else name.rpartition("/")[2]


def has_counter_column(names: Sequence[str]) -> bool:
    """Return whether any of `names` is an epoch or step column."""
    return not _COUNTERS.isdisjoint(map(normalize_name, [*names, *map(strip_namespace, names)]))


def is_metric_name(name: str) -> bool:
    """Distinguish a metric name such as "val_loss" from a run name such as "loss=hinge"."""
    return "=" not in name and (infer_mode(name) is not None or _OTHER_METRIC.fullmatch(name) is not None)


def find_columns(names: Sequence[str], candidates: Iterable[str]) -> list[int]:
    """Return the indices of the `names` that normalize to one of `candidates`, in the order of `candidates`."""
    keys = [normalize_name(name) for name in names]
    return [index for name in candidates if name in keys for index, key in enumerate(keys) if key == name]


def match_columns(names: Sequence[str], name: str) -> list[int]:
    """Return the indices of the exact matches of `name` or, if there are none, of the normalized matches."""
    exact = [index for index, candidate in enumerate(names) if candidate == name.strip()]
    return exact or find_columns(names, [normalize_name(name)] if normalize_name(name) else [])
