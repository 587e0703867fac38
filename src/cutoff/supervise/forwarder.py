"""Forwarding of the script's output, unchanged and before it is parsed.

The script writes to a pseudoterminal if the supervisor's stream is a terminal, and otherwise to a pipe.
If stdout and stderr are the same file, the script's two streams share one channel, which preserves their order.
"""

import fcntl
import os
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable
from contextlib import suppress

_STDOUT = 1
_STDERR = 2
_PIPE_BYTES = 2**20
_DEFAULT_PIPE_BYTES = 2**16
# A write that wakes a blocked reader costs the script several times more than one that does not. The thread therefore
# sleeps this long after each pipe read, while the enlarged pipe buffers the output.
_READ_DELAY = 0.01
# A detached process that outlives the script may write to a channel indefinitely.
_MAX_DRAIN_READS = 256


class _Channel:
    """A pseudoterminal or a pipe, whose data is copied to `target_fd`."""

    def __init__(self, target_fd: int) -> None:
        self.target_fd = target_fd
        self.is_terminal = os.isatty(target_fd)
        self.read_fd, self.write_fd = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            tty.setraw(self.write_fd)  # The real terminal does the newline translation.
        elif sys.platform == "linux":
            with suppress(OSError):  # The per-user pipe buffer limit may be exceeded.
                fcntl.fcntl(self.read_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class OutputForwarder:
    """The script writes to `stdout_fd` and `stderr_fd`. Each forwarded chunk is passed to `on_output(data, stream)`."""

    def __init__(self, on_output: Callable[[bytes, int], object]) -> None:
        is_same_file = os.path.sameopenfile(_STDOUT, _STDERR)
        self._channels = [_Channel(fd) for fd in ([_STDERR] if is_same_file else [_STDOUT, _STDERR])]
        self.stdout_fd = self._channels[0].write_fd
        self.stderr_fd = self._channels[-1].write_fd
        self._on_output = on_output
        self._is_draining = threading.Event()
        self._thread = threading.Thread(target=self._forward_output, daemon=True)
        self._is_mid_line = False
        self.copy_window_size()

    def copy_window_size(self) -> None:
        for channel in self._channels:
            if channel.is_terminal:
                with suppress(OSError):
                    size = fcntl.ioctl(channel.target_fd, termios.TIOCGWINSZ, bytes(8))
                    fcntl.ioctl(channel.read_fd, termios.TIOCSWINSZ, size)

    def start_thread(self) -> None:
        for channel in self._channels:
            os.close(channel.write_fd)
        self._thread.start()

    def drain_output(self) -> None:
        """Forward the remaining output, and join the thread."""
        self._is_draining.set()
        self._thread.join()

    def print_line(self, text: str) -> None:
        """Write `text` to stderr on a new line, so that it is not appended to a progress bar."""
        prefix = "\n" if self._is_mid_line else ""
        self._write_all(_STDERR, f"{prefix}{text}\n".encode(errors="backslashreplace"))

    def _forward_output(self) -> None:
        channels = {channel.read_fd: channel for channel in self._channels}
        poller = select.poll()
        for fd in channels:
            poller.register(fd, select.POLLIN)
        remaining_reads = _MAX_DRAIN_READS
        while channels and remaining_reads:
            is_draining = self._is_draining.is_set()
            ready = [channels[fd] for fd, _ in poller.poll(0 if is_draining else 100)]
            if is_draining:
                remaining_reads = remaining_reads - 1 if ready else 0
            should_sleep = bool(ready)
            for channel in ready:
                size = self._forward_chunk(channel)
                should_sleep &= size < _DEFAULT_PIPE_BYTES and not channel.is_terminal
                if not size:
                    poller.unregister(channel.read_fd)
                    del channels[channel.read_fd]
            if should_sleep:
                time.sleep(_READ_DELAY)

    def _forward_chunk(self, channel: _Channel) -> int:
        """Return the number of bytes forwarded, which is 0 at EOF."""
        try:
            data = os.read(channel.read_fd, _PIPE_BYTES)
        except OSError:  # A pseudoterminal raises EIO after its last writer closes it.
            return 0
        if data:
            self._write_all(channel.target_fd, data)
            self._on_output(data, channel.target_fd)
        return len(data)

    def _write_all(self, fd: int, data: bytes) -> None:
        if fd == _STDERR:
            self._is_mid_line = not data.endswith(b"\n")
        remaining = memoryview(data)
        while remaining:
            try:
                remaining = remaining[os.write(fd, remaining) :]
            except BlockingIOError:
                select.select([], [fd], [])
            except OSError:  # A full disk or a broken pipe must not end training.
                return
