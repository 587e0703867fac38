"""The sweep directory that a command names."""

import shlex
from pathlib import Path

from cutoff.errors import ParameterError, StorageError
from cutoff.sweep import Sweep


def open_existing_sweep(path: str, task: str | None) -> Sweep:
    directory = Path(path).expanduser()
    if Sweep.exists(directory):
        sweep = Sweep(directory.absolute(), task=task, verbose=False)
        if task is not None and task not in sweep.tasks:
            tasks = ", ".join(map(repr, sweep.tasks)) or "none"
            raise ParameterError(f"The sweep in {directory} has no task {task!r}. It has: {tasks}.", "task")
        return sweep
    if not directory.is_dir():
        raise StorageError(f"{directory}: no such directory.")
    candidates = [str(child) for child in sorted(directory.iterdir()) if Sweep.exists(child)]
    hint = f"Did you mean {' or '.join(candidates[:5])}?" if candidates else "For training logs, use cutoff replay."
    raise StorageError(f"There is no sweep in {directory}. {hint}")


def format_undo_command(directory: str, task: str | None, *names: str) -> str:
    task_option = [] if task is None else ["--task", task]
    return shlex.join(["cutoff", "forget", directory, *task_option, "--undo", *names])
