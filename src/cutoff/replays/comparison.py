"""`replay`: simulate the logs under each setting, in the logged order and in shuffled orders."""

from typing import Any

import numpy as np

from cutoff.logs import read_logs
from cutoff.logs.logged import Curves
from cutoff.metric import Mode, infer_mode, is_accuracy
from cutoff.policy import PolicyOptions, resolve_rule_mode
from cutoff.replays.dataset import ReplayDataset, Simulation, SimulationResult
from cutoff.replays.parallel import ProgressCallback, run_simulations
from cutoff.replays.preprocessing import find_truncated_logs, preprocess_curves
from cutoff.replays.repeats import assign_repeats
from cutoff.replays.result import Outcome, Replay, Setting
from cutoff.rules import ACT, STRICTNESS, Rule
from cutoff.validation import validate_integer

# The total number of simulated runs that determines the default `orders`. It takes about two seconds.
_RUN_BUDGET = 3000
_MAX_ORDERS = 20
_MIN_ORDERS = 2
_DEFAULT_OPTIONS = {"rule": None, "grace": 0, "patience": 1}


def replay(
    logs: Any,
    monitor: str | None = None,
    *,
    mode: str | None = None,
    max_epochs: float | None = None,
    strictness: str | float = "balanced",
    workers: int = 1,
    orders: int | None = None,
    seed: int = 0,
    n_classes: int | None = None,
    rule: Rule | None = None,
    grace: float = 0,
    patience: int = 1,
    repeat: str | bool = True,
    jobs: int = 1,
    progress: ProgressCallback | None = None,
) -> Replay:
    """Simulate a sweep on logged runs. `logs` is anything that `read_logs` accepts or returns.

    The runs are simulated on `workers` concurrent workers, in the logged order and in `orders` shuffled orders (by
    default up to 20, fewer for many runs). `n_classes` adds the literal ACT rule to the comparison. `max_epochs`
    defaults to each log's horizon, or else the longest log. Logs that differ only in a seed or fold are repeats of
    one configuration; `repeat` names another such hyperparameter, and False disables the grouping.
    A large replay uses up to `jobs` processes, and `progress(completed, total)` is called as runs are simulated.
    The other options are those of `Sweep`.

    >>> replay({"good": [0.9, 0.5, 0.2], "bad": [float("inf")] * 3}, mode="min").outcome.epochs_saved
    2.0
    """
    options: dict[str, Any] = {"rule": rule, "grace": grace, "patience": patience}
    PolicyOptions(max_epochs=max_epochs, strictness=strictness, **options)  # Validates them before any log is read.
    jobs = validate_integer("jobs", jobs, minimum=1)
    workers = validate_integer("workers", workers, minimum=1)
    seed = validate_integer("seed", seed, minimum=0)
    orders = None if orders is None else validate_integer("orders", orders, minimum=0)
    act = None if n_classes is None else ACT(n_classes)

    curves, notes = preprocess_curves(read_logs(logs, monitor), None if max_epochs is None else float(max_epochs))
    curves = assign_repeats(curves, repeat)
    first = next(iter(curves.values()))
    monitor = monitor or first.monitor
    mode = resolve_rule_mode(mode or first.mode, monitor, rule, n_classes)
    dataset = ReplayDataset(curves, {"mode": mode, "monitor": monitor} | options, workers, seed)
    simulations = _plan_simulations(dataset, strictness, orders)
    if act is not None:
        if note := _check_act_requirements(curves, monitor, mode):
            notes.append(note)
        else:
            simulations.append(Simulation(act, order_index=0))  # ACT ignores other runs, so the order has no effect.
    elif is_accuracy(monitor):
        notes.append("To compare the literal ACT rule too, give the number of classes (n_classes= or --n-classes).")
    results = run_simulations(dataset, simulations, jobs, progress or (lambda completed, total: None))
    return Replay(
        monitor=monitor,
        mode=mode,
        max_epochs=max(curve.max_epochs or 0.0 for curve in curves.values()),
        workers=workers,
        strictness=strictness,
        repeats=dataset.repeats,
        curves=curves,
        runs=results[0].runs,
        ranking=results[0].ranking,
        uncut=dataset.uncut_ranking,
        settings=_group_outcomes(simulations, results),
        epochs_logged=dataset.epochs_logged,
        seconds_logged=dataset.seconds_logged,
        cut_short=find_truncated_logs(curves),
        notes=notes + results[0].remarks,
        options={key: value for key, value in options.items() if value != _DEFAULT_OPTIONS[key]},
    )


def _plan_simulations(dataset: ReplayDataset, strictness: str | float, orders: int | None) -> list[Simulation]:
    """Return the simulations of each strictness, starting with `strictness` in the logged order."""
    selected_orders = other_orders = orders or 0
    if orders is None and len(dataset.curves) > 1:
        budgeted_orders = min(_MAX_ORDERS, _RUN_BUDGET // (len(STRICTNESS) * dataset.cost) - 1)
        selected_orders = max(budgeted_orders, _MIN_ORDERS)
        other_orders = budgeted_orders if budgeted_orders >= _MIN_ORDERS else 0
    selected = [Simulation(strictness, index, is_detailed=index == 0) for index in range(selected_orders + 1)]
    others = [Simulation(name, index) for name in STRICTNESS if name != strictness for index in range(other_orders + 1)]
    return selected + others


def _check_act_requirements(curves: Curves, monitor: str | None, mode: Mode) -> str | None:
    """Return a note if the literal ACT rule does not apply to `curves`."""
    values = np.concatenate([curve.values[np.isfinite(curve.values)] for curve in curves.values()])
    if mode == "min" or infer_mode(monitor or "") == "min" or ((values < 0) | (values > 1)).any():
        return "The literal ACT rule is not compared: it needs an accuracy between 0 and 1."
    if next(iter(curves.values())).unit != "epoch":
        return "The literal ACT rule is not compared: it needs epochs, and these logs count steps."
    return None


def _group_outcomes(simulations: list[Simulation], results: list[SimulationResult]) -> dict[str, Setting]:
    outcomes: dict[str, list[Outcome]] = {name: [] for name in STRICTNESS}
    for simulation, result in zip(simulations, results, strict=True):
        name = "ACT" if isinstance(simulation.setting, ACT) else str(simulation.setting)
        outcomes.setdefault(name, []).append(result.outcome)
    return {name: Setting(name, logged, tuple(shuffled)) for name, (logged, *shuffled) in outcomes.items()}
