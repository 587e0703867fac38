"""All knowledge of earlier stored formats. Each function converts old plain data to the current format.

| Format | Release | What it added |
|---|---|---|
| 1 | 0.1.0 | |
| 2 | 0.2.0 | attempt ids, repeats, exclusions and checkpoints |
| 3 | | typed events, stop causes, policies as JSON, and pickles of plain data |
| 4 | 0.3.0 | tasks, generations, fingerprints, relative checkpoint paths and part files |
"""

from cutoff.migrations.classes import get_pickled_attributes, register_moved_classes
from cutoff.migrations.events import FORMAT, infer_stop_cause, migrate_decision, migrate_event, validate_format
from cutoff.migrations.objects import (
    migrate_adapter_pickle,
    migrate_callback_state,
    migrate_run_pickle,
    migrate_run_state,
    migrate_sweep_pickle,
)

__all__ = [
    "FORMAT",
    "get_pickled_attributes",
    "infer_stop_cause",
    "migrate_adapter_pickle",
    "migrate_callback_state",
    "migrate_decision",
    "migrate_event",
    "migrate_run_pickle",
    "migrate_run_state",
    "migrate_sweep_pickle",
    "register_moved_classes",
    "validate_format",
]
