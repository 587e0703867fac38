"""The names and lines of a sweep directory's event files."""

import json
import math
import os
import re
import time
from typing import Any

from cutoff.events import Event, ReportEvent, StartEvent
from cutoff.serialization import DECODE_ERRORS, encode_event

EVENT_FILE_PATTERN = re.compile(r"[A-Za-z0-9_=-]*\.[0-9a-f]{24}\.jsonl|mark\.[0-9a-f]{24}\.json")


def generate_file_name(first_event: Event) -> str:
    """Return a unique name that is safe on any file system. The run's real name is in its first event."""
    stamp = f"{int(time.time() * 1e6):014x}{os.urandom(5).hex()}"
    if not isinstance(first_event, StartEvent):
        return f"mark.{stamp}.json"
    label = re.sub(r"[^A-Za-z0-9=-]+", "_", first_event.record.name)[:60].strip("_-") or "run"
    return f"{label}.{stamp}.jsonl"


def get_stamp(file_name: str) -> str:
    """Return the part of a file name that sorts by creation time."""
    return file_name.rsplit(".", 2)[1]


def get_creation_time(file_name: str) -> float:
    return int(get_stamp(file_name)[:14], 16) / 1e6 % 2**37


def format_line(event: Event) -> bytes:
    if isinstance(event, ReportEvent) and math.isfinite(event.value):  # The same text as JSON, in a third of the time.
        return b"[%r, %r, %r]\n" % event
    return json.dumps(encode_event(event)).encode() + b"\n"


def parse_lines(text: bytes) -> list[Any]:
    """Parse complete JSON lines. A corrupt line yields None."""
    lines = [line for line in text.splitlines() if line.strip()]
    try:
        parsed: list[Any] = json.loads(b"[" + b",".join(lines) + b"]")  # Five times faster than line by line.
        if len(parsed) == len(lines):
            return parsed
    except DECODE_ERRORS:
        pass
    return [None] if len(lines) == 1 else [item for line in lines for item in parse_lines(line)]
