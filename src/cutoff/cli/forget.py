"""`cutoff forget`."""

import difflib
from argparse import Namespace

from cutoff.cli.directories import format_undo_command, open_existing_sweep
from cutoff.errors import ParameterError, RunError
from cutoff.record import RunSummary
from cutoff.report.text import MAX_NAME_LENGTH, escape_text, format_count, format_value
from cutoff.sweep import Sweep


def run_command(options: Namespace) -> None:
    sweep = open_existing_sweep(options.directory, options.task)
    initial_count = len(sweep.runs)
    if options.undo is not None:
        _restore_runs(sweep, options.names + options.undo, options.attempt)
    elif options.attempt is not None:
        raise ParameterError("--attempt selects the attempt to restore: pass --undo too.", "attempt")
    elif options.names:
        names = _resolve_names(options.names, sweep.runs + sweep.set_aside, "run")
        sweep.forget(*names)
        undo = escape_text(format_undo_command(options.directory, options.task, *names))
        print(f"Forgot {format_count(initial_count - len(sweep.runs), 'run')}. Nothing is deleted; to undo it: {undo}")
    else:
        raise ParameterError("Pass the names of the runs to forget, as cutoff status shows them, or --undo.", "names")
    if (best := sweep.best) is not None:
        print(f"The leader is {escape_text(best.name)}, with {format_value(best.best_value)}.")
    if resumable := sweep.worth_resuming:
        print(f"{format_count(len(resumable), 'cut run')} would no longer be cut: cutoff status lists them.")


def _restore_runs(sweep: Sweep, names: list[str], attempt: int | None) -> None:
    initial_runs = {(run.name, run.repeat, run.started, run.attempt) for run in sweep.runs}
    if attempt is None:
        sweep.restore(*_resolve_names(names, sweep.set_aside, "forgotten run"))
    else:
        sweep.restore(*_resolve_names(names, sweep.runs + sweep.set_aside, "run"), attempt=attempt)
    count = sum((run.name, run.repeat, run.started, run.attempt) not in initial_runs for run in sweep.runs)
    print(f"Restored {format_count(count, 'run')}.")


def _resolve_names(names: list[str], runs: list[RunSummary], noun: str) -> list[str]:
    """Return the full name of each of `names`, which may be escaped or truncated as in `cutoff status`."""
    full_names = {escape_text(run.name, MAX_NAME_LENGTH): run.name for run in runs}
    full_names |= {run.name: run.name for run in runs}
    for name in names:
        if name not in full_names:
            matches = [full_name for full_name in dict.fromkeys(full_names.values()) if name in full_name]
            matches = matches[:3] or difflib.get_close_matches(name, list(full_names), 1)
            hint = f"Did you mean {' or '.join(map(repr, matches))}?" if matches else "See cutoff status."
            raise RunError(f"The sweep has no {noun} named {name!r}. {hint}")
    return [full_names[name] for name in names]
