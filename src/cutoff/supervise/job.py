"""The validated arguments of `cutoff run`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cutoff.logs.logged import Unit
from cutoff.metric import Mode


@dataclass(frozen=True, kw_only=True)
class Job:
    """`options` holds keyword arguments for `Run` or `Sweep.run`. `unit` is "step" if `horizon` is in steps."""

    command: list[str]
    monitor: str
    mode: Mode
    horizon: float | None
    unit: Unit | None = None
    pattern: re.Pattern[str] | None = None
    logs: str | None = None
    sweep: Path | None = None
    task: str | None = None
    name: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    captured: dict[str, Any] = field(default_factory=dict)
    repeat: int | str | None = None
    checkpoint: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    kill_after: float = 10.0
    verbose: bool = True
