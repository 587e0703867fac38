"""Polling of other processes."""

import time
from pathlib import Path


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_process_state(pid):
    """Return the Linux state code of a process, such as "T" for stopped, or None if it has exited."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None
    return None if state == "Z" else state


def find_live_pids():
    """Return the PIDs of the live processes that created a file such as 123.pid in the working directory."""
    pids = [int(path.stem) for path in Path().glob("*.pid")]
    assert pids
    return [pid for pid in pids if get_process_state(pid)]
