"""Discovery of log files, and their grouping into sources."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cutoff.logs.errors import LogError
from cutoff.logs.events import get_keras_prefix, is_auxiliary_file, is_event_file
from cutoff.logs.headers import normalize_name
from cutoff.storage import SWEEP_FILE
from cutoff.sweep import Sweep

MAX_FILES = 500_000
MAX_TEXT_BYTES = 512 * 2**20
MAX_EVENT_BYTES = 16 * 2**30

# "text" is parsed as saved script output, or else as a table.
type SourceKind = Literal["table", "text", "json", "events", "sweep"]
_KIND_BY_SUFFIX: dict[str, SourceKind] = {
    **dict.fromkeys((".csv", ".tsv"), "table"),
    **dict.fromkeys((".txt", ".log", ".out", ".err", ".stdout", ".stderr"), "text"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
}
_JOB_OUTPUT_SUFFIX = re.compile(r"\.[oe]\d+")  # PBS and Grid Engine.
_BINARY_SUFFIXES = {".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz", ".pkl", ".db", ".gz", ".zip", ".ckpt", ".pt"}
_TRAINER_STATE = "trainer_state.json"
# Frameworks give these names to the single log in a run's directory.
STANDARD_NAMES = {"metrics.csv", "results.csv", "progress.csv", "result.json", "scalars.json", _TRAINER_STATE}
MMENGINE_DIRECTORY = "vis_data"
_CHECKPOINT_DIRECTORY = re.compile(r"checkpoint-\d+")
_HEAD_BYTES = 2**20
_HISTORY_PREFIX_BYTES = 2**11


@dataclass
class Source:
    """Files that are read together. Their runs are named after `run_path`. See `ReadOptions` for `is_discovered`."""

    kind: SourceKind
    run_path: Path
    files: list[Path]
    is_discovered: bool

    @property
    def label(self) -> str:
        return str(self.files[0] if len(self.files) == 1 and self.kind != "sweep" else self.run_path)

    @property
    def is_trainer_state(self) -> bool:
        return self.files[0].name == _TRAINER_STATE

    def get_size(self) -> int:
        files = self.run_path.glob("*.jsonl") if self.kind == "sweep" else self.files
        return sum(file.stat().st_size for file in files)

    def may_contain_metric(self, monitor: str | None) -> bool:
        """Return False if the head of a text file does not contain `monitor`."""
        if self.kind in ("events", "sweep"):
            return True
        head = _read_head(self.files[0]).decode(errors="ignore")
        return normalize_name(monitor or "epoch") in normalize_name.__wrapped__(head)  # Too large to cache.


def find_sources(paths: Sequence[str | os.PathLike[str]], monitor: str | None) -> list[Source]:
    """Return the candidate sources in natural order. Raise before any is parsed if they exceed a limit."""
    groups: dict[tuple[SourceKind, str], Source] = {}
    for index, (file, is_discovered) in enumerate(match for path in paths for match in _expand_path(path)):
        if index >= MAX_FILES:
            raise LogError(f"There are over {MAX_FILES:,} files to search: select the logs with a glob.")
        # Several paths are usually a glob that the shell has expanded.
        source = _create_source(Path(file), is_discovered or len(paths) > 1)
        if source is None:
            continue
        is_multi_file = source.kind in ("events", "sweep") or source.is_trainer_state
        group = groups.setdefault((source.kind, os.path.abspath(source.run_path if is_multi_file else file)), source)
        if source.kind != "sweep" and is_multi_file and source.files[0] not in group.files:
            group.files += source.files
    sources = []
    for source in groups.values():
        if source.is_trainer_state:
            sources += _split_trainer_states(source)
        elif not _is_large_dataset(source, monitor):
            sources.append(source)
    _check_total_size([source for source in sources if source.kind != "events"], MAX_TEXT_BYTES)
    _check_total_size([source for source in sources if source.kind == "events"], MAX_EVENT_BYTES)
    return _merge_auxiliary_events(sources)


def _check_total_size(sources: list[Source], limit: int) -> None:
    size = sum(source.get_size() for source in sources)
    if size > limit:
        remedy = "read fewer runs, or export only the monitored metric"
        raise LogError(f"The logs total {size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB: {remedy}.")


def _split_trainer_states(source: Source) -> list[Source]:
    """Each checkpoint contains the full history so far. Of the states with a common prefix, keep the longest."""
    state_by_prefix: dict[bytes, Path] = {}
    for state in sorted(source.files, key=lambda file: -file.stat().st_size):
        history = b"".join(_read_head(state, _HEAD_BYTES >> 4).partition(b'"log_history"')[2].split())
        prefix = history.partition(b"}]")[0][:_HISTORY_PREFIX_BYTES]
        if not any(other.startswith(prefix) for other in state_by_prefix):
            state_by_prefix[prefix] = state
    states = [state for state in source.files if state in state_by_prefix.values()]
    if len(states) == 1:
        return [replace(source, files=states)]
    return [replace(source, files=[state], run_path=state.parent) for state in states]


def get_output_directory(state: Path) -> Path:
    """Return the `output_dir` of the Trainer that wrote the file `state`."""
    return state.parent.parent if _CHECKPOINT_DIRECTORY.fullmatch(state.parent.name) else state.parent


def _merge_auxiliary_events(sources: list[Source]) -> list[Source]:
    event_sources = {source.run_path: source for source in sources if source.kind == "events"}
    merged = []
    for source in sources:
        parent = event_sources.get(source.run_path.parent) if source.kind == "events" else None
        if parent is not None and parent is not source and all(map(is_auxiliary_file, source.files)):
            parent.files += source.files
        else:
            merged.append(source)
    return merged


def _expand_path(path_or_glob: str | os.PathLike[str]) -> Iterator[tuple[str, bool]]:
    """Yield each file, and whether it was discovered by a search rather than named explicitly."""
    path = os.path.expanduser(path_or_glob)
    if os.path.isfile(path):
        yield path, False
        return
    matches = [path] if os.path.isdir(path) else glob.glob(path, recursive=True)
    if not matches:
        raise LogError(f"{path}: no such file or directory.")
    for match in sorted(matches, key=_get_sort_key):
        if not os.path.isdir(match):
            yield match, True
        for root, directories, files in os.walk(match, followlinks=True):
            real_root = Path(os.path.realpath(root))
            directories[:] = sorted((name for name in directories if _should_visit(real_root, name)), key=_get_sort_key)
            yield from ((os.path.join(root, name), True) for name in sorted(files, key=_get_sort_key) if name[0] != ".")


def _should_visit(parent: Path, name: str) -> bool:
    """Skip hidden directories, package directories, and symlinks to an ancestor or a sibling (such as "latest")."""
    if name.startswith(".") or name in ("__MACOSX", "node_modules", "site-packages"):
        return False
    if not (parent / name).is_symlink():
        return True
    target = Path(os.path.realpath(parent / name))
    return not (parent.is_relative_to(target) or target.is_relative_to(parent))


def _get_sort_key(name: str) -> list[tuple[str, int]]:
    """Return a key for natural order, in which version_2 precedes version_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name)]


def _create_source(file: Path, is_discovered: bool) -> Source | None:
    kind = _detect_kind(file, is_discovered)
    if kind is None or not file.is_file():
        return None
    if file.parent.name == MMENGINE_DIRECTORY or (kind == "events" and get_keras_prefix(file) is not None):
        run_path = file.parent.parent
    elif file.name == _TRAINER_STATE:
        run_path = get_output_directory(file)
    elif kind in ("events", "sweep") or file.name in STANDARD_NAMES:
        run_path = file.parent
    else:
        run_path = file if _JOB_OUTPUT_SUFFIX.fullmatch(file.suffix) else file.with_suffix("")
    return Source(kind, run_path, [file], is_discovered)


def _detect_kind(file: Path, is_discovered: bool) -> SourceKind | None:
    suffix = file.suffix.lower()
    if is_event_file(file):
        return "events"
    if not is_discovered and suffix in _BINARY_SUFFIXES:
        raise LogError(f"{file}: cannot read {suffix} files. Save it as CSV, or load it and pass the data in Python.")
    if file.name == SWEEP_FILE and file.is_file() and b'"format"' in _read_head(file):
        return "sweep"
    if suffix == ".jsonl" and is_discovered and Sweep.exists(file.parent):
        return None
    return _KIND_BY_SUFFIX.get(suffix, "text" if not is_discovered or _JOB_OUTPUT_SUFFIX.fullmatch(suffix) else None)


def _read_head(file: Path, size: int = _HEAD_BYTES) -> bytes:
    with file.open("rb") as stream:
        return stream.read(size)


def _is_large_dataset(source: Source, monitor: str | None) -> bool:
    """Detect a dataset by its head, so that it is neither parsed nor counted toward the size limit."""
    if not source.is_discovered or source.kind in ("events", "sweep") or source.get_size() <= _HEAD_BYTES:
        return False
    if source.kind == "text" and source.files[0].suffix != ".txt":  # Job output.
        return False
    return not (re.search(rb"(?i)epoch|step", _read_head(source.files[0], 500)) or source.may_contain_metric(monitor))
