"""`cutoff replay`."""

import json
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from cutoff.logs import read_logs
from cutoff.replays import Replay, replay
from cutoff.report.plot import plot

# The options that `read_logs` and `replay` accept under the same names.
_READER_OPTIONS = ("monitor", "run_column", "epoch_column", "pattern", "skip_doubtful", "task")
_SWEEP_OPTIONS = ("monitor", "mode", "max_epochs", "strictness", "rule", "grace", "patience")
_REPLAY_OPTIONS = (*_SWEEP_OPTIONS, "workers", "orders", "seed", "n_classes", "repeat", "jobs")


def run_command(options: Namespace) -> None:
    if options.json:  # Requires no extra, so it has no progress bar.
        result = _run_replay(options, lambda label, completed, total: None)
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
        return
    from cutoff.cli.replay_report import print_replay
    from cutoff.cli.terminal import show_progress

    with show_progress() as update_progress:
        result = _run_replay(options, update_progress)
    print_replay(result, options.top, options.plot, options.pattern)


def _run_replay(options: Namespace, update_progress: Callable[[str, float, float | None], None]) -> Replay:
    update_progress("Reading", 0, None)
    curves = read_logs(options.logs, **{name: getattr(options, name) for name in _READER_OPTIONS})
    replay_options = {name: getattr(options, name) for name in _REPLAY_OPTIONS}
    result = replay(curves, progress=partial(update_progress, "Replaying"), **replay_options)
    if options.plot:
        plot(result, options.plot)
    return result
