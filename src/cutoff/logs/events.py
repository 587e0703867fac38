"""The parser for TensorBoard event files. It returns one table per run.

TensorBoard's loader imports TensorFlow if it is installed, and decodes every image. This module iterates over the
records itself, and decodes only those that may contain the metric or the hyperparameters.

One run often spans several directories: Keras writes `train` and `validation`, and PyTorch creates one per call of
`add_hparams` and per series of `add_scalars`. One directory may also contain several runs, each in its own file.
"""

import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from cutoff.extras import require_extra
from cutoff.logs import headers
from cutoff.logs.errors import LogError, MissingMetricError, NotALogError
from cutoff.logs.table import Table, build_table

# Keras logs val_accuracy as "epoch_accuracy" in the directory "validation".
_KERAS_PREFIXES = {"train": "", "validation": "val_"}
_LIGHTNING_EPOCH_TAG = "epoch"  # The zero-based index of the current epoch.
_TRAINER_EPOCH_TAG = "train/epoch"  # The number of completed epochs.
_HPARAMS_TAG = "_hparams_/session_start_info"
_TRAINER_ARGUMENTS_TAG = "args/text_summary"
_RECORD_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_MAX_RECORD_BYTES = 2**16
_AUXILIARY_SAMPLE_RECORDS = 200
_TENSOR_FORMATS = {1: "<f", 2: "<d"}  # DT_FLOAT and DT_DOUBLE


class _Scalar(NamedTuple):
    tag: str
    step: int
    value: float
    wall_time: float
    record_number: int
    is_keras: bool


@dataclass
class _Events:
    """The contents of one file, or of all files of one run."""

    scalars: list[_Scalar] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)

    def get_steps(self, tag: str) -> list[int]:
        return [scalar.step for scalar in self.scalars if scalar.tag == tag]

    @property
    def is_summary(self) -> bool:
        """Whether this is the output of `add_hparams`: hyperparameters, and final values without a step."""
        tags = {scalar.tag for scalar in self.scalars}
        is_single_step = len(tags) == len(self.scalars) and len({scalar.step for scalar in self.scalars}) <= 1
        return bool(self.params) and is_single_step and tags.isdisjoint([_LIGHTNING_EPOCH_TAG, _TRAINER_EPOCH_TAG])


def is_event_file(path: Path) -> bool:
    return ".tfevents." in path.name and not path.name.endswith(".profile-empty")


def get_keras_prefix(path: Path) -> str | None:
    """Return the Keras prefix of this file's metric names, or None if another framework wrote the file."""
    return _KERAS_PREFIXES.get(path.parent.name) if path.suffix == ".v2" else None


def is_auxiliary_file(path: Path) -> bool:
    """Return whether this file belongs to the run in the parent of its directory."""
    events = _read_file(path, path.parent, max_records=_AUXILIARY_SAMPLE_RECORDS)
    tags = {scalar.tag for scalar in events.scalars}
    return events.is_summary or (len(tags) == 1 and _get_series_name(path, tags.pop()) is not None)


def _get_series_name(path: Path, tag: str) -> str | None:
    """Return "val" for the tag "loss" in the directory "loss_val", which is how `add_scalars` names a series."""
    prefix = tag.replace("/", "_") + "_"
    return path.parent.name.removeprefix(prefix) if path.parent.name.startswith(prefix) else None


def read_events(source: str, run_path: Path, paths: list[Path], monitor: str | None) -> list[Table]:
    """Read the event files of one directory. `paths` must be ordered oldest first."""
    name = monitor or ""
    keywords = (name, "epoch", _HPARAMS_TAG, _TRAINER_ARGUMENTS_TAG)
    record_filter = re.compile(b"|".join(re.escape(keyword.encode(errors="replace")) for keyword in keywords))
    files = [_read_file(path, run_path, record_filter) for path in paths]
    if not any(file.get_steps(name) for file in files):  # The tag may differ in case or punctuation.
        files = [_read_file(path, run_path) for path in paths]
    tags = list(dict.fromkeys(scalar.tag for file in files if not file.is_summary for scalar in file.scalars))
    if not tags:
        raise NotALogError(f"{source} has no scalars.")
    matches = headers.match_columns(tags, name)
    if len(matches) != 1:
        raise MissingMetricError.from_available(source, monitor, tags)
    metric_tag = tags[matches[0]]
    return [_build_run_table(source, run, metric_tag, name) for run in _group_by_run(files, metric_tag)]


def _group_by_run(files: list[_Events], metric_tag: str) -> list[_Events]:
    """Concatenate files that continue each other. A file whose steps restart begins a new run."""
    runs: list[_Events] = []
    summaries = []
    for file in files:
        steps = file.get_steps(metric_tag)
        previous_steps = runs[-1].get_steps(metric_tag) if runs else []
        if file.is_summary:
            summaries.append(file.params)
        elif steps and previous_steps[-1:] == [steps[0]] == [steps[-1]] and len(previous_steps) > 1:
            continue  # An evaluation of the best checkpoint after training.
        elif steps and (not previous_steps or steps[0] <= previous_steps[0]):
            runs.append(file)
        elif runs:
            runs[-1].scalars += file.scalars
    if len(runs) == 1:
        summaries = summaries[-1:]
    if len(summaries) == len(runs):
        for run, params in zip(runs, summaries, strict=True):
            run.params |= params
    return runs


def _build_run_table(source: str, run: _Events, metric_tag: str, monitor: str) -> Table:
    epoch_tag, epochs = _find_epochs(run, metric_tag)
    scalars = [scalar for scalar in run.scalars if scalar.tag in (metric_tag, epoch_tag)]
    is_keras = any(scalar.is_keras for scalar in scalars)
    records = []
    for scalar in scalars:
        record: dict[str, Any] = {"epoch" if is_keras else "step": scalar.step, "wall_time": scalar.wall_time}
        if epoch_tag is not None:
            record["epoch"] = epochs[scalar.step]
        record[monitor] = scalar.value if scalar.tag == metric_tag else None
        records.append(record)
    table = build_table(source, records, [scalar.record_number for scalar in scalars], "record")
    table.params = run.params
    if is_keras or epoch_tag == _LIGHTNING_EPOCH_TAG:
        table.epoch_numbering = "zero_based"
    elif epoch_tag == _TRAINER_EPOCH_TAG:
        table.epoch_numbering = "completed"
        table.writer = "trainer"
        max_steps = run.params.get("max_steps")
        last_step = max(epochs)
        if isinstance(max_steps, int) and 0 < max_steps < 1e15 and last_step > 0:  # It overrides num_train_epochs.
            table.max_epochs = round(epochs[last_step] * max_steps / last_step, 4) or None
    return table


def _find_epochs(run: _Events, metric_tag: str) -> tuple[str | None, dict[int, float]]:
    """Return the tag that has an epoch for every step of the metric, if any, and its epochs by step."""
    for tag in (_LIGHTNING_EPOCH_TAG, _TRAINER_EPOCH_TAG):
        epochs = {scalar.step: scalar.value for scalar in run.scalars if scalar.tag == tag}
        if tag != metric_tag and epochs.keys() >= set(run.get_steps(metric_tag)):
            return tag, epochs
    return None, {}


def _read_file(
    path: Path, run_path: Path, record_filter: re.Pattern[bytes] | None = None, max_records: int | None = None
) -> _Events:
    with require_extra("tensorboard"):
        from tensorboard.compat.proto.event_pb2 import Event
    from google.protobuf.message import DecodeError

    events = _Events()
    prefix = get_keras_prefix(path)
    may_be_series = prefix is None and path.parent.parent == run_path
    for record_number, record in islice(_read_records(path), max_records):
        if record_filter is not None and not record_filter.search(record):
            continue
        try:
            event = Event.FromString(record)
            for item in event.summary.value:
                tag = item.tag
                value = _decode_scalar(item)
                if value is None:
                    events.params |= _decode_params(item)
                    continue
                is_keras = prefix is not None and tag.startswith("epoch_")
                if is_keras:
                    tag = f"{prefix}{tag.removeprefix('epoch_')}"
                elif may_be_series and (series_name := _get_series_name(path, tag)):
                    tag = f"{tag}/{series_name}"
                events.scalars.append(_Scalar(tag, event.step, value, event.wall_time, record_number, is_keras))
        except DecodeError:
            raise LogError(f"{path}, record {record_number}: the record is corrupt.") from None
    return events


def _decode_scalar(item: Any) -> float | None:
    if item.WhichOneof("value") == "simple_value":
        return float(item.simple_value)
    tensor = item.tensor
    struct_format = _TENSOR_FORMATS.get(tensor.dtype)
    if struct_format is None or tensor.tensor_shape.dim:
        return None
    if len(tensor.tensor_content) == struct.calcsize(struct_format):
        return float(struct.unpack(struct_format, tensor.tensor_content)[0])
    return next(iter([*tensor.float_val, *tensor.double_val]), None)


def _decode_params(item: Any) -> dict[str, Any]:
    if item.tag == _HPARAMS_TAG:
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        hparams = HParamsPluginData.FromString(item.metadata.plugin_data.content).session_start_info.hparams
        kinds = {key: hparams[key].WhichOneof("kind") for key in sorted(hparams)}
        scalar_kinds = ("number_value", "string_value", "bool_value")
        return {key: getattr(hparams[key], kind) for key, kind in kinds.items() if kind in scalar_kinds}
    if item.tag == _TRAINER_ARGUMENTS_TAG:
        with suppress(ValueError, IndexError, TypeError, RecursionError):  # The tag may contain arbitrary text.
            return {**json.loads(item.tensor.string_val[0])}
    return {}


def _read_records(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the number and payload of each small record. The framing is length, checksum, payload, checksum."""
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    checksums: dict[int, int] = {}
    with path.open("rb") as stream:
        file_size = os.fstat(stream.fileno()).st_size
        end = 0
        for record_number in count(1):
            header = stream.read(_RECORD_HEADER.size)
            if len(header) < _RECORD_HEADER.size:
                return
            length, checksum = _RECORD_HEADER.unpack(header)
            if length not in checksums:
                checksums[length] = masked_crc32c(header[:8])
            if checksum != checksums[length]:
                raise LogError(f"{path}, record {record_number}: the record is corrupt, or this is not an event file.")
            end += _RECORD_HEADER.size + length + _CHECKSUM_BYTES
            if end > file_size:
                return  # The record is still being written, or its writer was killed.
            if length <= _MAX_RECORD_BYTES:
                yield record_number, stream.read(length)
            stream.seek(end)
