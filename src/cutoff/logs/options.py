"""The options that every reader receives."""

import re
from typing import NamedTuple

from cutoff.logs.logged import Unit


class ReadOptions(NamedTuple):
    """The arguments of `read_logs`, followed by options that only internal callers set."""

    monitor: str | None = None
    run_columns: tuple[str, ...] = ()
    epoch_column: str | None = None
    pattern: re.Pattern[str] | None = None
    skip_doubtful: bool = False
    task: str | None = None
    unit: Unit | None = None  # "step" selects steps even if the log also has epochs.
    is_discovered: bool = False  # The file comes from a directory search or a glob, so it may not be a log.
    is_tailing: bool = False  # Read only the latest run in each log.
    is_complete: bool = True  # If false, the last line may be partially written.
