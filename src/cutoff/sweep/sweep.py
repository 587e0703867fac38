"""The public `Sweep`."""

import math
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cutoff.errors import MissingParameterError, StorageError
from cutoff.fingerprint import Fingerprint
from cutoff.metric import Mode, resolve_mode
from cutoff.migrations import FORMAT, migrate_sweep_pickle
from cutoff.policy import Policy, PolicyOptions, validate_rule_metric
from cutoff.record import RANK_BY_CHOICES, RankBy, RunSummary, generate_id
from cutoff.rules import Rule
from cutoff.run import PathLike, Run
from cutoff.serialization import decode_event, encode_event
from cutoff.state import RunState, StopCause
from cutoff.storage import SWEEP_FILE, InMemoryStorage, ReadScope, resolve_directory
from cutoff.sweep.attempts import create_record, find_stored_horizon
from cutoff.sweep.exclusions import forget_runs, restore_runs
from cutoff.sweep.joining import join_sweep
from cutoff.sweep.ranks import validate_rank
from cutoff.sweep.remarks import list_remarks
from cutoff.sweep.store import SweepStore, open_store
from cutoff.sweep.summary import SweepSummary, build_table
from cutoff.sweep.tasks import select_task, validate_task
from cutoff.validation import validate_choice, validate_number

# Frameworks pickle a callback for each trial. Within one process, the copies of its sweep find their runs here.
_IN_MEMORY_STORES: weakref.WeakValueDictionary[str, SweepStore] = weakref.WeakValueDictionary()
_CAUSES_OF_ADDED_RUNS = {
    RunState.RUNNING: None,
    RunState.FINISHED: StopCause.CLOSED,
    RunState.CUT: StopCause.EXTERNAL,
    RunState.DIVERGED: StopCause.DIVERGENCE,
    RunState.ABORTED: StopCause.ERROR,
}


def _is_worker_importing_main() -> bool:
    """Tell whether `multiprocessing` is executing the parent's main module again to start a worker."""
    module = sys.modules.get("__mp_main__")
    return module is not None and module.__name__ == "__mp_main__" and module is not sys.modules.get("__main__")


class Sweep:
    """Runs that set each other's threshold. With a `folder`, any number of processes share them.

    An existing directory knows its `mode`, `monitor` and `max_epochs`, and opening it writes nothing.

    Args:
        task: The name of the data and code. Runs are compared only within a task, and by default the results are
            those of the latest one.
        strictness: "careful", "balanced", "aggressive" or a number from 0 to 1.
        rule: Applies in addition to the comparison. One that includes `Outpaced` applies alone.
        repeats: The number of folds or seeds of each configuration.
        verbose: Print a line on joining earlier runs, and where the task may have changed.

    >>> sweep = Sweep(mode="min", max_epochs=2)
    >>> with sweep.run("lr=0.1") as run:
    ...     stopped = run.report(1, 0.7).stop or run.report(2, 0.5).stop
    >>> sweep.best.name, sweep.best.best_value
    ('lr=0.1', 0.5)
    """

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        mode: str | None = None,
        monitor: str | None = None,
        max_epochs: float | None = None,
        task: str | None = None,
        strictness: str | float = "balanced",
        rule: Rule | None = None,
        grace: float = 0,
        patience: int = 1,
        dry_run: bool = False,
        repeats: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.options = PolicyOptions(
            rule=rule,
            max_epochs=max_epochs,
            strictness=strictness,
            grace=grace,
            patience=patience,
            dry_run=dry_run,
            repeats=repeats,
        )
        validate_rule_metric(rule, mode, monitor)  # Before a directory is created.
        validate_task(task)
        self.task = task
        self.folder = None if folder is None else resolve_directory(folder)
        self.verbose = verbose
        self._launch = generate_id()
        self._pid = os.getppid() if _is_worker_importing_main() else os.getpid()
        if self.folder is None:
            store = _IN_MEMORY_STORES[self._launch] = SweepStore(InMemoryStorage(resolve_mode(mode, monitor), monitor))
        else:
            store = open_store(self.folder, mode, monitor, max_epochs, create=True)
        self._store: SweepStore | None = store
        self.mode: Mode = store.storage.mode
        self.monitor = store.storage.monitor or monitor
        validate_rule_metric(rule, self.mode, self.monitor)

    @staticmethod
    def exists(folder: PathLike) -> bool:
        """Tell whether a sweep has been started in a directory."""
        return (resolve_directory(folder) / SWEEP_FILE).exists()

    @property
    def max_epochs(self) -> float | None:
        return self._find_horizon(self.task, None)

    def _find_horizon(self, task: str | None, name: str | None) -> float | None:
        """Return the `max_epochs` that was given, or else the one that the directory has recorded."""
        if self.options.max_epochs is not None or self.folder is None or not self.exists(self.folder):
            return self.options.max_epochs
        store = self._get_store()
        with store.lock:
            index = store.get_task(task if task in store.tasks else store.latest_task).index
            return find_stored_horizon(index, name) or store.initial_max_epochs

    @property
    def repeats(self) -> int | None:
        return self.options.repeats

    def _get_store(self, *, create: bool = False) -> SweepStore:
        """A directory is opened again after unpickling, and in a forked child."""
        if self.folder is not None and (self._store is None or self._pid != os.getpid()):
            self._store = open_store(self.folder, self.mode, self.monitor, self.options.max_epochs, create=create)
            self._pid = os.getpid()
        assert self._store is not None
        return self._store

    @cached_property
    def _default_policy(self) -> Policy:
        return self.options.build_sweep_policy(self.mode, self.monitor)

    def _resolve_options(self, task: str | None, name: str | None, **overrides: Any) -> tuple[Policy, int | None]:
        """Return the policy and the number of repeats of one run."""
        validate_task(task)
        if self.options.max_epochs is None and overrides.get("max_epochs") is None:
            overrides["max_epochs"] = self._find_horizon(task, name)
        if not overrides:
            return self._default_policy, self.repeats
        options = self.options.override(**overrides)
        return options.build_sweep_policy(self.mode, self.monitor), options.repeats

    def run(
        self,
        name: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        repeat: int | str | None = None,
        resume: bool | None = None,
        captured: Mapping[str, Any] | None = None,
        task: str | None = None,
        fingerprint: Fingerprint | None = None,
        early_stopping_patience: float | None = None,
        unit: str = "epoch",
        proxy: bool = False,
        search: str = "",
        per_rank: bool = False,
        **options: Any,
    ) -> Run:
        """Start a run, or resume the one of that `name`. If its `decision` is already true, it has lost: skip it.

        Args:
            params: Its hyperparameters.
            repeat: Its fold or seed. Runs of one name, or with none and equal `params`, are one configuration.
            resume: False states that it trains from its first epoch. By default its first report shows that.
            captured: Hyperparameters that an adapter found, which may be incomplete. `params` take precedence.
            task: Its task, in place of the sweep's.
            fingerprint: Of its validation data, from which a change of task is inferred where none is stated.
            early_stopping_patience: The epochs without improvement after which its own early stopper ends it.
            unit: The unit of its epochs, such as "step", for display.
            proxy: Another score, on other data, will select the winner. A repeat is then cut only if clearly behind.
            search: The id of a search that selects its own winner. Its repeats are compared only with each other.
            per_rank: Each rank of a distributed job trains a model of its own.
            options: Overrides for this run: `max_epochs`, `strictness`, `rule`, `grace`, `patience`, `dry_run` and
                `repeats`.
        """
        task = self.task if task is None else task
        policy, repeats = self._resolve_options(task, name, **options)
        record = create_record(policy, name, params, captured, repeat, repeats, self._launch)
        if self.folder is None and self._pid != os.getpid():
            raise StorageError(
                "This sweep lives in the memory of another process, so runs here could not be compared: "
                'give it a folder, as in Sweep("runs/").'
            )
        if self.folder is not None and captured is None and not per_rank:  # An adapter coordinates its own ranks.
            validate_rank()
        record.search = search
        record.unit = unit
        record.is_proxy = proxy
        if not isinstance(fingerprint, Fingerprint | None):
            raise TypeError(
                f"fingerprint must come from compute_fingerprint, got {fingerprint!r}. For a name, pass task."
            )
        record.fingerprint = fingerprint
        if early_stopping_patience not in (None, math.inf):
            record.early_stopping_patience = validate_number(
                "early_stopping_patience", early_stopping_patience, minimum=0
            )
        store = self._get_store(create=True)
        with store.lock:
            return join_sweep(
                store, policy, record, has_name=name is not None, task_name=task, resume=resume, verbose=self.verbose
            )

    def add(
        self,
        name: str,
        epochs: Iterable[float],
        values: Iterable[float],
        *,
        state: str = "finished",
        max_epochs: float | None = None,
        params: Mapping[str, Any] | None = None,
        repeat: int | str | None = None,
        repeats: int | None = None,
        captured: Mapping[str, Any] | None = None,
        rank_by: RankBy = "best",
        task: str | None = None,
    ) -> None:
        """Add a run that was trained elsewhere, without judging it. It replaces any run of that name and repeat."""
        options = {"max_epochs": max_epochs, "repeats": repeats}
        given = {key: value for key, value in options.items() if value is not None}
        task = self.task if task is None else task
        policy, repeats = self._resolve_options(task, name, **given)
        record = create_record(policy, name, params, captured, repeat, repeats, self._launch)
        record.state = validate_choice("state", state, _CAUSES_OF_ADDED_RUNS)
        record.cause = _CAUSES_OF_ADDED_RUNS[record.state]
        record.rank_by = validate_choice("rank_by", rank_by, RANK_BY_CHOICES)
        for epoch, value in zip(epochs, values, strict=True):
            record.history.add_report(validate_number("epoch", epoch, above=0), value, 0.0)
        store = self._get_store(create=True)
        with store.lock:
            store.sync_events()
            record.task = select_task(record, store.tasks, is_resumed=False) if task is None else task
            store.import_attempt(record)

    def forget(self, *names: str, task: str | None = None) -> None:
        """Exclude runs from the sweep, with all their repeats. Nothing is erased, and `restore` undoes it."""
        store = self._get_store()
        with store.lock:
            forget_runs(store, self.task if task is None else task, names)

    def restore(self, *names: str, attempt: int | None = None) -> None:
        """Include runs again that were forgotten. With no names, all of them.

        A run that is named and not forgotten gets back the result that a worse attempt has replaced. `attempt` makes
        any one of `list_attempts` its result.
        """
        if attempt is not None and not names:
            raise MissingParameterError("attempt is a number among the attempts at one run", "name")
        with self._open_summary() as summary:
            restore_runs(summary, names or dict.fromkeys(record.name for record in summary.excluded_records), attempt)

    @contextmanager
    def _open_summary(self) -> Iterator[SweepSummary]:
        store = self._get_store()
        with store.lock:
            yield SweepSummary(store, self.task)

    @property
    def runs(self) -> list[RunSummary]:
        """Every included run, from all processes."""
        with self._open_summary() as summary:
            return summary.runs

    @property
    def set_aside(self) -> list[RunSummary]:
        """The runs that were forgotten, and the results that a worse attempt has replaced."""
        with self._open_summary() as summary:
            return list(map(summary.summarize_run, summary.excluded_records + summary.replaced_records))

    def list_attempts(self, name: str) -> list[RunSummary]:
        """Return every attempt at a run, the first one first."""
        with self._open_summary() as summary:
            return list(map(summary.summarize_run, summary.task.index.find_by_labels([name])))

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks, the latest last. Runs without a task belong to "", or to one such as "auto-2"."""
        store = self._get_store()
        with store.lock:
            store.sync_events(ReadScope.NEW)
            return list(store.tasks)

    @property
    def ranking(self) -> list[RunSummary]:
        """The runs, best first. With repeats, the configurations by their means."""
        with self._open_summary() as summary:
            return summary.ranking

    @property
    def best(self) -> RunSummary | None:
        """The first of the `ranking`, or None before any report."""
        with self._open_summary() as summary:
            return summary.best

    @property
    def worth_resuming(self) -> list[RunSummary]:
        """The cut runs that the current evidence would keep, most promising first."""
        with self._open_summary() as summary:
            return list(map(summary.summarize_run, summary.list_resumable()))

    @property
    def remarks(self) -> list[str]:
        """Sentences on what is unusual about this sweep."""
        with self._open_summary() as summary:
            return list_remarks(summary)

    @property
    def savings_are_estimates(self) -> bool:
        """Whether runs end before `max_epochs` by themselves, so that `epochs_saved` is only a lower bound."""
        with self._open_summary() as summary:
            return summary.lengths.is_estimate

    def table(self) -> list[dict[str, Any]]:
        """Return a row for each run, best first, as `pandas.DataFrame` takes them."""
        return build_table(self.ranking)

    @property
    def epochs_trained(self) -> float:
        return sum(run.epochs_trained for run in self.runs)

    @property
    def epochs_saved(self) -> float:
        """The epochs that the stopped runs would still have trained."""
        return sum(run.epochs_saved for run in self.runs)

    @property
    def epochs_would_save(self) -> float:
        """The epochs that dry runs trained after the stops that they withheld."""
        return sum(run.epochs_would_save for run in self.runs)

    def __repr__(self) -> str:
        folder = "" if self.folder is None else f"{str(self.folder)!r}, "
        task = "" if self.task is None else f", task={self.task!r}"
        return f"Sweep({folder}mode={self.mode!r}, max_epochs={self.options.max_epochs!r}{task})"

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy a callback for each trial, and the copies must report to one sweep."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "options": dict(vars(self.options)),
            "folder": self.folder and str(self.folder),
            "task": self.task,
            "mode": self.mode,
            "monitor": self.monitor,
            "verbose": self.verbose,
            "launch": self._launch,
            "pid": self._pid,
            "events": [] if self.folder else list(map(encode_event, self._get_store().export_events())),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Loading touches no disk, because a model that holds a sweep may be loaded anywhere."""
        state = migrate_sweep_pickle(state)
        self.options = PolicyOptions(**state["options"])
        self.folder = state["folder"] and Path(state["folder"])
        self.task = state["task"]
        self.mode = state["mode"]
        self.monitor = state["monitor"]
        self.verbose = state["verbose"]
        self._launch = state["launch"]
        self._pid = state["pid"]
        self._store = None if self.folder else _IN_MEMORY_STORES.get(self._launch)
        if self.folder is None and self._store is None:
            self._store = _IN_MEMORY_STORES[self._launch] = SweepStore(InMemoryStorage(self.mode, self.monitor))
            self._store.import_events(map(decode_event, state["events"]))
