"""The checkpoints of a fit inside a Ray Train worker.

The files that a framework writes there lie in a temporary directory of the worker's node. Ray's report callbacks
upload a copy to the run's storage, and that copy is the one to record.
"""

import posixpath
import sys
from collections.abc import Callable, Mapping
from typing import Any

from cutoff.monitor import TrainingMonitor
from cutoff_adapters._introspection import has_class_named, return_on_error

_UPLOAD_TIMEOUT_SECONDS = 60


def format_storage_path(filesystem: Any, path: str) -> str:
    """Ray keeps a remote path without its scheme, where it would look like a local one."""
    scheme = {"gcs": "gs", "s3": "s3", "abfs": "abfs", "hdfs": "hdfs"}.get(getattr(filesystem, "type_name", ""))
    return path if scheme is None else f"{scheme}://{path}"


@return_on_error(dict)  # Ray raises outside a worker.
def _list_reported_checkpoints() -> dict[str, Mapping[str, Any]]:
    """Return the metrics that were reported with each stored checkpoint, by its directory."""
    if (train := sys.modules.get("ray.train")) is None:
        return {}
    reports = train.get_all_reported_checkpoints(train.CheckpointConsistencyMode.COMMITTED, _UPLOAD_TIMEOUT_SECONDS)
    return {format_storage_path(each.checkpoint.filesystem, each.checkpoint.path): each.metrics for each in reports}


class ReportedCheckpoints:
    """Create it when a fit starts. `callbacks` are the fit's, and Ray's own among them names the uploaded file."""

    def __init__(self, callbacks: list[Any], is_resumed: bool) -> None:
        reporters = [each for each in callbacks if has_class_named(each, "RayTrainReportCallback")]
        self._file_name: str | None = reporters[0].CHECKPOINT_NAME if reporters else None
        # Those of other fits in the same worker, such as earlier folds.
        self._foreign_directories = set() if is_resumed or not reporters else set(_list_reported_checkpoints())

    @return_on_error(lambda: None)  # The user's own reports may lack the metrics of Ray's callback.
    def record_paths(self, training: TrainingMonitor, get_epoch: Callable[[Mapping[str, Any]], float]) -> None:
        """Replace the worker's local paths with the uploaded ones."""
        if self._file_name is None:
            return
        epochs_by_path = {
            posixpath.join(directory, self._file_name): get_epoch(metrics)
            for directory, metrics in _list_reported_checkpoints().items()
            if directory not in self._foreign_directories
        }
        if epochs_by_path:
            training.discard_checkpoints()
        for path, epoch in epochs_by_path.items():
            training.record_checkpoint(path, epoch)
