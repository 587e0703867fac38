"""All that an adapter needs. It holds one `TrainingMonitor`, and passes it a `FitContext` at the start of each fit."""

from cutoff.fingerprint import MAX_FEATURE_ROWS, MAX_LABEL_ROWS, Fingerprint, compute_fingerprint
from cutoff.monitor.adapter import Adapter, AdapterType, define_adapter
from cutoff.monitor.context import FitContext, StartMode
from cutoff.monitor.training import TrainingMonitor
from cutoff.monitor.watcher import Watcher

__all__ = [
    "MAX_FEATURE_ROWS",
    "MAX_LABEL_ROWS",
    "Adapter",
    "AdapterType",
    "Fingerprint",
    "FitContext",
    "StartMode",
    "TrainingMonitor",
    "Watcher",
    "compute_fingerprint",
    "define_adapter",
]
