"""`cutoff status`. It never writes to the sweep directory."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

from cutoff.cli.directories import open_existing_sweep
from cutoff.errors import ParameterError
from cutoff.report.export import write_csv
from cutoff.report.plot import plot
from cutoff.report.snapshot import Snapshot
from cutoff.report.text import get_display_state
from cutoff.sweep import Sweep


def run_command(options: Namespace) -> None:
    if options.csv and (options.json or options.follow):
        raise ParameterError("--csv cannot be combined with --json or --follow.", "csv")
    sweep = open_existing_sweep(options.directory, options.task)
    if options.csv:
        write_csv(sweep.table(), sys.stdout)
        if options.plot:
            plot(sweep, options.plot)
    elif options.json:
        for snapshot in _poll_sweep(sweep, options):
            print(json.dumps(snapshot.to_dict(), indent=None if options.follow else 2, allow_nan=False), flush=True)
    else:
        from cutoff.cli.status_report import print_snapshots  # Requires the cli extra.

        with suppress(KeyboardInterrupt):
            print_snapshots(_poll_sweep(sweep, options), options.top, options.follow)


def _poll_sweep(sweep: Sweep, options: Namespace) -> Iterator[Snapshot]:
    """Yield one snapshot and, with `options.follow`, another after each change."""
    previous_key = None
    while True:
        snapshot = Snapshot(sweep)
        key = [(run.name, run.repeat, get_display_state(run), len(run.curve), run.updated) for run in snapshot.runs]
        if key != previous_key:
            previous_key = key
            if options.plot:
                plot(sweep, options.plot)
            yield snapshot
        if not options.follow:
            return
        time.sleep(options.interval)
