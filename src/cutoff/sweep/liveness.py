"""Inference: whether a running attempt is still alive. This is the one definition of "killed" and "silent".

Evidence: its `Run` was garbage-collected, its process is gone (Linux tells for the same machine), or it has been
silent far longer than ever before. Silence is timed by this process's monotonic clock since it read the last event,
and before that by the storage's clock. No other machine's clock is trusted.
Effect: the attempt sets no threshold and ranks last, until it reports again.

A report refutes either verdict for good: virtual machines that are cloned from a snapshot share a boot id, and mounts
of object stores show a file's growth only once their cache has expired.
"""

import functools
import os
import sys
import time
from pathlib import Path

import numpy as np

from cutoff.params import hash_value
from cutoff.record import ProcessInfo, RunRecord, generate_id

SILENCE_TIMEOUT_SECONDS = 30.0
_SILENCE_TIMEOUT_INTERVALS = 10
_REFUTED_SILENCE_FACTOR = 3
# Slurm, PBS, Grid Engine, LSF, AWS Batch and Kubernetes set these to a job's index in its array.
_ARRAY_INDEX_VARIABLES = (
    *("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID", "SGE_TASK_ID", "LSB_JOBINDEX"),
    *("AWS_BATCH_JOB_ARRAY_INDEX", "JOB_COMPLETION_INDEX"),
)
_INTERPRETER_ID = generate_id()


@functools.cache
def _get_machine_id() -> str:
    """Identify the processes that this one can see, by host, boot, container and user. Empty where unknown."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        return hash_value(f"{os.uname().nodename} {boot_id} {os.readlink('/proc/self/ns/pid')} {os.getuid()}")
    except OSError:
        return ""


def _get_array_index() -> str:
    return next((index for name in _ARRAY_INDEX_VARIABLES if (index := os.environ.get(name, "")).isdecimal()), "")


def is_array_job() -> bool:
    return _get_array_index() != ""


@functools.cache
def _get_command_id() -> str:
    return hash_value(str(sys.argv) + _get_array_index())  # Stored runs hold the hash of this form.


def get_process_info(launch: str) -> ProcessInfo:
    """Describe this process. In a notebook each execution of a cell counts as a process, as that of a script does."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    process = f"{_INTERPRETER_ID}.{os.getpid()}.{getattr(shell, 'execution_count', 0)}"
    return ProcessInfo(_get_machine_id(), os.getpid(), process, _get_command_id(), launch)


def record_activity(record: RunRecord, written_after: float) -> None:
    """Note that events of a run have been read, which were not there at the monotonic time `written_after`."""
    if record.seen_at:
        record.longest_silence = max(record.longest_silence, written_after - record.seen_at)
    record.seen_at = time.monotonic()
    record.written_after = written_after


def check_liveness(record: RunRecord, storage_time: float) -> str | None:
    """Return "aborted", "killed" or "silent" for a running attempt that is not alive, and otherwise None."""
    if record.owner is not None and record.owner() is None:
        return "aborted"  # Its `Run` was dropped without being closed, as after an exception.
    now = time.monotonic()
    if (
        record.owner is None
        and record.written_after <= record.missing_since
        and is_process_alive(record.origin) is False
    ):
        record.missing_since = min(record.missing_since, now)
        return "killed"
    silence = max(now - record.seen_at, min(storage_time - record.updated, now - record.written_after))
    if silence <= SILENCE_TIMEOUT_SECONDS or not len(record.history):
        return None
    longest_interval = np.diff(np.array(record.history.seconds[:]), prepend=0.0).max()
    timeout = max(_SILENCE_TIMEOUT_INTERVALS * longest_interval, _REFUTED_SILENCE_FACTOR * record.longest_silence)
    return "silent" if silence > timeout else None


def is_process_alive(origin: ProcessInfo) -> bool | None:
    """Tell whether another process of this machine is alive. None for any other machine, and for this process."""
    if not origin.machine or origin.machine != _get_machine_id() or origin.pid == os.getpid():
        return None
    try:
        status = Path(f"/proc/{origin.pid}/stat").read_bytes()
    except OSError:
        return False
    return not status.rpartition(b") ")[2].startswith((b"Z", b"X"))  # A zombie is dead, but not yet reaped.
