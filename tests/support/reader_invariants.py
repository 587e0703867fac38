"""Invariants that hold for arbitrary bytes in a log or a sweep directory. The fuzzer and the tests share them."""

import functools
import json
import struct
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import cutoff
from cutoff.logs.output import OutputParser, compile_pattern
from cutoff.report.snapshot import Snapshot

SEPARATOR = b"@@"


@contextmanager
def raise_on_warnings():
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", cutoff.CutoffWarning)
        yield


@raise_on_warnings()
def check_log(name, content, directory, *, search=None):
    """Return the curves or the `LogError`. `search` reads the whole directory; by default the length selects it."""
    (directory / name).write_bytes(content)
    if search is None:
        search = len(content) % 4 == 0
    try:
        curves = cutoff.read_logs(directory if search else directory / name, "val_acc")
    except cutoff.LogError as error:
        assert str(directory) in str(error) or "no runs" in str(error)
        return error
    check_replay(curves)
    return curves


def check_replay(curves):
    for curve in curves.values():
        assert len(curve.epochs) == len(curve.values) > 0
        assert np.isfinite(curve.epochs).all() and (np.diff(curve.epochs, prepend=0) > 0).all()
        assert curve.seconds is None or (np.isfinite(curve.seconds).all() and (curve.seconds >= 0).all())
    try:
        result = cutoff.replay(curves, mode="max", orders=0, workers=2)
    except ValueError:
        # The only valid rejection: several runs, each with one value at the same epoch.
        assert len(curves) > 1 and len({epoch for curve in curves.values() for epoch in curve.epochs}) == 1
    else:
        assert 0 <= result.outcome.saved <= 1 and str(result)
        json.dumps(result.to_dict(), allow_nan=False)


@functools.cache
def _build_record_header(length):
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    return struct.pack("<QI", length, masked_crc32c(struct.pack("<Q", length)))


def check_events(content, directory, *, search=None):
    """Frame the parts of `content` as records, so that fuzzed input passes the checksum test."""
    framed = b"".join(_build_record_header(len(record)) + record + bytes(4) for record in content.split(SEPARATOR))
    return check_log("events.out.tfevents.1", framed, directory, search=search)


def serialize_valid_sweep():
    """Return the files of a small sweep, joined by `SEPARATOR`."""
    with tempfile.TemporaryDirectory() as directory:
        sweep = cutoff.Sweep(directory, monitor="val_acc", max_epochs=4, rule=cutoff.ACT(2))
        for name, values in {"a": [0.9] * 4, "b": [0.7, 0.1], "c": [0.95, 0.96]}.items():
            run = sweep.run(name, params={"lr": 0.1})
            for epoch, value in enumerate(values, 1):
                run.report(epoch, value, seconds=epoch)
        files = [Path(directory, "sweep.json"), *sorted(Path(directory).glob("*.jsonl"))]
        return SEPARATOR.join(file.read_bytes() for file in files)


@raise_on_warnings()
def check_sweep(content, directory):
    """Return the sweep, or None if it is rejected. A sweep that opens must accept the reports of a valid run."""
    metadata, *run_files = content.split(SEPARATOR)
    (directory / "sweep.json").write_bytes(metadata)
    for index, run_file in enumerate(run_files):
        (directory / f"run.{index:024x}.jsonl").write_bytes(run_file)
    try:
        sweep = cutoff.Sweep(directory, max_epochs=4)
    except ValueError as error:
        assert "sweep.json" in str(error)
        return None
    json.dumps(Snapshot(sweep).to_dict(), allow_nan=False)
    if any(len(run.curve) for run in sweep.runs):
        check_replay(cutoff.read_logs(sweep))
    for name in (None, "c"):
        with sweep.run(name) as run:
            for epoch in (1, 2, 3, 4):
                run.report(epoch, 0.5)
    return sweep


OUTPUT_TOKENS = [
    *b"val_acc val acc epoch Epoch step best 0 1 2 3 0.5 1e308 nan -inf 1,000 9/9 % : = { } ' eval_runtime".split(),
    *(b" ", b"\n", b"\r", b"\b", b"\x1b[1m", b"[0]\t", b"[00:01<00:01, 9it/s", b"]", b"\nval_acc: ", b"\nepoch "),
]


@raise_on_warnings()
def check_output(content, directory):
    """Feed two streams in uneven chunks, with and without a pattern. With a `directory`, also read it as a file."""
    for pattern in (None, compile_pattern(r"(?P<epoch>\S*) acc (?P<value>\S*)")):
        parser = OutputParser("val_acc", pattern, unit="step" if len(content) % 3 == 0 else None, horizon=3)
        points = []
        for index, chunk in enumerate(content.split(SEPARATOR)):
            points += parser.feed_bytes(chunk, index % 2, subsample=len(chunk) % 7 == 0)
        keys = [(point.restart_count, point.epoch) for point in points + parser.flush_points()]
        assert keys == sorted(set(keys)) and all(0 < epoch < 1e16 for _, epoch in keys)
    return None if directory is None else check_log("job.out", content, directory)


CHECKS = {
    "output": check_output,
    "table": functools.partial(check_log, "log.csv"),
    "json": functools.partial(check_log, "log.json"),
    "events": check_events,
    "sweep": check_sweep,
}
