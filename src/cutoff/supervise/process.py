"""Control of the script's process and all its descendants.

The script runs in a new session, so that one signal reaches exactly its process group. It can still read from the
terminal, but terminal signals go to the supervisor, which forwards them.

Some workers, such as those of torchrun, leave the group. On Linux the supervisor is a subreaper, so they remain its
descendants and are found through /proc. If the supervisor is killed, a watchdog process terminates the group.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# Shell exit code conventions.
EXIT_NOT_EXECUTABLE = 126
EXIT_NOT_FOUND = 127
EXIT_SIGNAL_BASE = 128

_PR_SET_CHILD_SUBREAPER = 36
_FORWARDED_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
_POLL_INTERVAL = 0.02
# Its stdin reaches EOF only if the supervisor dies, because a normal exit kills the watchdog first.
_WATCHDOG_SCRIPT = """
import os, signal, sys, time
group_id, timeout = int(sys.argv[1]), float(sys.argv[2])
sys.stdin.read()
os.killpg(group_id, signal.SIGTERM)
deadline = time.monotonic() + timeout
while time.monotonic() < deadline:
    os.killpg(group_id, signal.SIGCONT)
    time.sleep(0.05)
os.killpg(group_id, signal.SIGKILL)
"""


class ChildProcess:
    """`exit_code` is None while the script runs, and negative if a signal terminated it."""

    def __init__(self, kill_after: float, on_exit: Callable[[], object]) -> None:
        self.exit_code: int | None = None
        self.forwarded_signals: Counter[int] = Counter()
        self._kill_after = kill_after
        self._on_exit = on_exit
        self._group_id: int | None = None

    def start_command(self, command: Sequence[str], environment: Mapping[str, str], stdout: int, stderr: int) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        for name in _FORWARDED_SIGNALS:
            if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:  # Under nohup, the script inherits SIG_IGN.
                signal.signal(signal.Signals[name], self._forward_signal)
        signal.signal(signal.SIGTSTP, self._suspend_group)
        self._process = subprocess.Popen(
            command, env=environment, stdout=stdout, stderr=stderr, close_fds=False, start_new_session=True
        )
        self._group_id = self._process.pid
        for signal_number in list(self.forwarded_signals):  # Signals that arrived during startup.
            self.signal_group(signal_number)
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, str(self._group_id), str(self._kill_after)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._reap_children, daemon=True).start()

    def signal_group(self, signal_number: int) -> bool:
        """Signal the script's process group, and return whether it still exists."""
        if self._group_id is None:
            return False
        try:
            os.killpg(self._group_id, signal_number)
        except ProcessLookupError, PermissionError:
            return False
        return True

    def _forward_signal(self, signal_number: int, frame: object) -> None:
        self.forwarded_signals[signal_number] += 1
        self.signal_group(signal_number)

    def _suspend_group(self, signal_number: int, frame: object) -> None:
        """Handle Ctrl-Z. A group without a controlling terminal ignores SIGTSTP, so it receives SIGSTOP."""
        self.signal_group(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        self.signal_group(signal.SIGCONT)

    def _reap_children(self) -> None:
        """Wait for the script and for reparented orphans."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == self._process.pid:
                    self.exit_code = os.waitstatus_to_exitcode(status)
                    self._process.returncode = self.exit_code
                    self._on_exit()

    def find_pids(self) -> set[int]:
        """Return the PIDs of the script's live processes. The set is empty on systems without /proc."""
        children: dict[int, list[int]] = {}
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, ValueError):
                state, parent_pid, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
                if state != b"Z":
                    children.setdefault(int(parent_pid), []).append(int(path.name))
        pids = [os.getpid()]
        for pid in pids:
            pids += children.pop(pid, [])
        return set(pids) - {os.getpid(), self._watchdog.pid}

    def wait_for_group(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.signal_group(0) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL)

    def terminate_group(self, *, include_detached: bool) -> None:
        """Send SIGTERM, and SIGKILL to the processes that remain after `kill_after` seconds."""
        if signal.SIGTERM not in self.forwarded_signals:
            self.signal_group(signal.SIGTERM)
        self.signal_group(signal.SIGCONT)
        if include_detached:
            self._signal_detached(signal.SIGTERM)
        deadline = time.monotonic() + self._kill_after
        while self.signal_group(0) or (include_detached and self.find_pids()):
            if time.monotonic() > deadline:
                self.signal_group(signal.SIGKILL)
                if include_detached:
                    self._signal_detached(signal.SIGKILL)
            if time.monotonic() > deadline + 5:  # Uninterruptible sleep, as on a failed disk.
                break
            time.sleep(_POLL_INTERVAL)
        self._watchdog.kill()
        self._watchdog.wait()

    def _signal_detached(self, signal_number: int) -> None:
        for pid in self.find_pids():
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(pid) != self._group_id:
                    os.kill(pid, signal_number)
