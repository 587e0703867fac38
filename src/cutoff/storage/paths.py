"""The path of a sweep directory, and the checkpoint paths that are stored in it."""

import copy
import os
import sys
from collections.abc import Callable
from pathlib import Path

from cutoff.events import CheckpointEvent, Event, StartEvent


def resolve_directory(path: str | os.PathLike[str]) -> Path:
    """Return an absolute path. Hydra and Ray Tune change to a directory for each job, which would split the sweep."""
    return Path(_find_launch_directory(), Path(path).expanduser()).absolute()


def _find_launch_directory() -> str:
    hydra = sys.modules.get("hydra.core.hydra_config")
    if hydra is not None and hydra.HydraConfig.initialized():
        runtime = hydra.HydraConfig.get().runtime
        if Path(runtime.output_dir).resolve() == Path.cwd():
            return str(runtime.cwd)
    return os.environ.get("TUNE_ORIG_WORKING_DIR", "")


def to_stored_path(directory: Path, path: str) -> str:
    """Make a path inside `directory` relative, so that it stays valid when the directory moves."""
    for base in os.path.abspath(directory), directory.resolve():
        if Path(path).is_relative_to(base):
            return Path(path).relative_to(base).as_posix()
    return path


def from_stored_path(directory: Path, path: str) -> str:
    return path if "://" in path else os.path.abspath(directory / path)


def convert_paths(event: Event, convert: Callable[[Path, str], str], directory: Path) -> Event:
    """Return `event` with `convert` applied to its checkpoint paths."""
    match event:
        case CheckpointEvent(epoch, path):
            return CheckpointEvent(epoch, convert(directory, path))
        case StartEvent(record) if record.checkpoints:
            checkpoints = {epoch: convert(directory, path) for epoch, path in record.checkpoints.items()}
            return event._replace(record=copy.replace(record, checkpoints=checkpoints))
    return event
