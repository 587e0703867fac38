"""`cutoff run`. All options are validated here, before the script starts."""

import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from cutoff.errors import MissingParameterError, ParameterError, RunError
from cutoff.logs.hyperparams import find_horizon_param
from cutoff.logs.logged import Unit
from cutoff.logs.output import compile_pattern
from cutoff.logs.table import parse_param_value
from cutoff.params import sanitize_params
from cutoff.policy import PolicyOptions
from cutoff.storage import resolve_directory, validate_writable
from cutoff.supervise.command import Command
from cutoff.supervise.job import Job
from cutoff.sweep import Sweep


def run_command(options: Namespace) -> int:
    if os.name != "posix":
        raise RunError("cutoff run requires POSIX signals (Linux or macOS): on Windows, use WSL or a callback.")
    from cutoff.supervise.supervisor import Supervisor

    return Supervisor(build_job(options)).run_job()


def build_job(options: Namespace) -> Job:
    arguments = options.script[1:] if options.script[:1] == ["--"] else options.script
    if not arguments:
        raise ParameterError("Pass the command after --, as in: cutoff run -m val_loss -- python train.py", "command")
    command = Command(arguments)
    directory = _resolve_directory(options)
    monitor, mode = _resolve_metric(options, directory)
    horizon, unit = _resolve_horizon(options, command)
    if horizon is None and directory is not None and Sweep.exists(directory):
        horizon, unit = _read_horizon(Sweep(directory, task=options.task))
    repeat_key, repeat = _resolve_repeat(options, command)
    params = sanitize_params(_parse_params(options.param))

    common_options = {name: getattr(options, name) for name in ("rule", "grace", "patience", "dry_run")}
    sweep_options = {"strictness": options.strictness, "repeats": options.repeats}
    policy_options = PolicyOptions(max_epochs=horizon, **common_options, **sweep_options)
    if directory is None:
        policy = policy_options.build_standalone_policy(mode, monitor, options.n_classes)
    else:
        policy = policy_options.build_sweep_policy(mode, monitor)
    return Job(
        command=arguments,
        monitor=monitor,
        mode=policy.mode,
        horizon=horizon,
        unit=unit,
        pattern=None if options.pattern is None else compile_pattern(options.pattern),
        logs=options.logs,
        sweep=directory,
        task=options.task,
        name=options.name or _build_run_name(command, params, repeat_key, is_repeated=repeat is not None),
        params=params,
        captured={key: value for key, value in command.params.items() if key != repeat_key},
        repeat=repeat,
        checkpoint=options.checkpoint,
        options=common_options | ({"n_classes": options.n_classes} if directory is None else sweep_options),
        kill_after=options.kill_after,
        verbose=not options.quiet,
    )


def _resolve_directory(options: Namespace) -> Path | None:
    if options.sweep is None:
        for name in "repeat", "task":
            if getattr(options, name) is not None:
                raise MissingParameterError(f"--{name} sets how a run is compared with others", "sweep")
        return None
    if options.n_classes is not None:
        raise ParameterError('--n-classes is for a standalone run. With --sweep, pass --rule "ACT(10)".', "n_classes")
    if not options.sweep:
        raise ParameterError("--sweep must be a directory path, got ''.", "sweep")
    directory = resolve_directory(options.sweep)
    validate_writable(directory)
    return directory


def _resolve_metric(options: Namespace, directory: Path | None) -> tuple[str, str | None]:
    """Return the metric's name and mode, from `options` or else from the existing sweep in `directory`."""
    monitor = options.monitor
    mode = options.mode
    if directory is not None and Sweep.exists(directory):
        sweep = Sweep(directory, mode=mode, monitor=monitor)
        monitor = monitor or sweep.monitor
        mode = sweep.mode
    if not (monitor or "").strip() and options.pattern is None:
        raise ParameterError("Pass the metric that the script prints or logs, as in --monitor val_loss.", "monitor")
    return monitor or "value", mode


def _resolve_horizon(options: Namespace, command: Command) -> tuple[float | None, Unit | None]:
    """Return the length of a full run, and "step" if it is in steps."""
    if options.max_epochs is not None:
        return options.max_epochs, None
    steps = find_horizon_param(command.params, "step") if options.max_steps is None else options.max_steps
    epochs = find_horizon_param(command.params, "epoch")
    if steps is not None and (epochs is None or options.max_steps is not None):
        return steps, "step"
    if steps is not None:
        raise MissingParameterError("The command limits both epochs and steps", "max_epochs")
    return epochs, None


def _read_horizon(sweep: Sweep) -> tuple[float | None, Unit | None]:
    return sweep.max_epochs, "step" if any(run.unit == "step" for run in sweep.runs) else None


def _resolve_repeat(options: Namespace, command: Command) -> tuple[str | None, int | str | None]:
    """Return the command's option that distinguishes repeats, if any, and this run's repeat label."""
    if options.repeat is None:
        if (options.repeats or 1) > 1:
            raise ParameterError("--repeats requires the command's seed or fold option, as in --repeat seed.", "repeat")
        return None, None
    key = command.find_param_key(options.repeat)
    if key is not None:
        return key, str(command.params[key])
    if not options.repeat.isdecimal():
        keys = ", ".join(command.params) or "none"
        raise ParameterError(f"The command has no option {options.repeat!r} for --repeat. It has: {keys}.", "repeat")
    return command.find_param_key("fold") or command.find_param_key("seed"), options.repeat


def _parse_params(assignments: list[str]) -> dict[str, Any]:
    params = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not (key and separator):
            raise ParameterError("--param must have the form KEY=VALUE, as in --param lr=0.1.", "params")
        params[key] = parse_param_value(value)
    return params


def _build_run_name(command: Command, params: dict[str, Any], repeat_key: str | None, is_repeated: bool) -> str:
    prefixes = [f"{key}={value}" for key, value in params.items()]
    # The tasks of a job array may share a command, and differ only in the task ID that the script reads.
    task_id = os.environ.get("SLURM_ARRAY_TASK_ID")
    if task_id is not None and not is_repeated:
        prefixes.insert(0, f"task={task_id}")
    return f"{shlex.join(prefixes)} {command.format_run_name(is_repeat=is_repeated, repeat_key=repeat_key)}".lstrip()
