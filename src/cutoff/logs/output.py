"""The streaming parser for script output. `cutoff run` feeds it live output, and replay feeds it saved files.

The output may be gigabytes, and little of it is relevant. Each chunk is first searched with `bytes.find` for one word
of the metric name. Only the lines with that word are parsed, and the last line with a counter between them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from cutoff.errors import ParameterError
from cutoff.logs.line_parser import MetricMatcher, ProgressCounter, parse_counter, parse_fields, parse_number
from cutoff.logs.logged import LoggedCurve, Unit
from cutoff.logs.numbering import EpochAssigner, MetricMatch, Point
from cutoff.logs.options import ReadOptions
from cutoff.logs.terminal import MAX_LINE_LENGTH, LineBuffer, TextChunk, fold_text

_MAX_NAME_COUNT = 50
# The length of each chunk's tail that is searched for other names, until the metric has matched.
_NAME_SAMPLE_LENGTH = 2**14
_SHORT_LINE_LENGTH = 2**10
_MAX_SAMPLED_LINES = 40
_MAX_COUNTER_ATTEMPTS = 4
_COUNTER_KEYWORDS: dict[Unit, tuple[bytes, ...]] = {"epoch": (b"epoch",), "step": (b"step", b"iter")}

_TQDM_BAR = re.compile(r"\[\d{1,3}:\d\d[^\]]{0,1000}(?:it/s|s/it|/s|s/\w{1,12})[^\]]{0,1000}\]")
_RICH_BAR = re.compile(r"\d:\d\d:\d\d \N{BULLET} ")
_BATCH_COUNTER = re.compile(r"(?<![\w./])(\d{1,12}) {0,4}/ {0,8}(\d{1,12})(?![\w./])|(?i:batch)[\s:=]{0,4}(\d{1,12})")
_NUMBERS = re.compile(r"[\d\s.+-]+")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile and validate `pattern`. The metric is its group `value`, or its only group besides `epoch` and `step`."""
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.PatternError, OverflowError, RecursionError) as error:
        raise ParameterError(f"The pattern {pattern!r} is not a regular expression: {error}.", "pattern") from None
    if len(_get_value_groups(compiled)) != 1:
        raise ParameterError(
            f"The pattern {pattern!r} must have one group around the value, as in 'score (\\S+)'. "
            "To use several groups, name them: (?P<value>...), (?P<epoch>...) and (?P<step>...).",
            "pattern",
        )
    return compiled


def _get_value_groups(pattern: re.Pattern[str]) -> list[int]:
    if "value" in pattern.groupindex:
        return [pattern.groupindex["value"]]
    counter_groups = {pattern.groupindex.get("epoch"), pattern.groupindex.get("step")}
    return [group for group in range(1, pattern.groups + 1) if group not in counter_groups]


class OutputParser:
    """Finds the metric `monitor`, or the matches of `pattern`, in output that arrives in chunks of any size.

    >>> parser = OutputParser("val_loss")
    >>> parser.feed_bytes(b"Epoch 0/9\\n\\x1b[1mval_loss\\x1b[0m: 0.") + parser.feed_bytes(b"75\\n")
    [Point(epoch=1.0, value=0.75, restart_count=0)]
    """

    def __init__(
        self,
        monitor: str | None,
        pattern: re.Pattern[str] | None = None,
        *,
        unit: Unit | None = None,
        horizon: float | None = None,
    ) -> None:
        self.assigner = EpochAssigner(unit, horizon)
        self.name_counts: dict[str, int] = {}
        self.parsed_line_count = 0
        self.last_counters: dict[Unit, ProgressCounter] = {}
        self._matcher = MetricMatcher(monitor) if monitor else None
        self._pattern = pattern
        self._has_counter_groups = pattern is not None and not {"epoch", "step"}.isdisjoint(pattern.groupindex)
        self._buffers: dict[int, LineBuffer] = defaultdict(LineBuffer)
        self._is_in_rich_bar = False

    def feed_bytes(self, data: bytes, stream: int = 0, *, subsample: bool = False) -> list[Point]:
        """Return the points that `data` completes. With `subsample`, most lines with the same template are skipped."""
        self._process_text(self._buffers[stream].decode_lines(data), subsample)
        return self.assigner.pop_points()

    def flush_points(self) -> list[Point]:
        """Return the remaining points at the end of the output."""
        for buffer in self._buffers.values():
            self._process_text(buffer.flush_partial_line(), subsample=False)
        self.assigner.flush_pending()
        return self.assigner.pop_points()

    def _process_text(self, text: str, subsample: bool) -> None:
        if not text:
            return
        chunk = TextChunk(text).subsample_lines() if subsample else TextChunk(text)
        max_length = _SHORT_LINE_LENGTH if subsample else MAX_LINE_LENGTH
        offset = 0
        for start, end in islice(self._find_candidate_lines(chunk), _MAX_SAMPLED_LINES if subsample else None):
            if start > offset:
                self._scan_counters(chunk, offset, start)
            self._process_line(chunk.text[start:end][:max_length], is_redrawn=chunk.text[end : end + 1] == "\r")
            self.parsed_line_count += 1
            offset = end + 1
        self._scan_counters(chunk, offset, len(chunk.text))
        if not self.assigner.has_matched:
            self._collect_names(text)

    def _find_candidate_lines(self, chunk: TextChunk) -> Iterator[tuple[int, int]]:
        """Yield the start and end offsets of each line that may contain the metric."""
        end = -1
        if self._pattern is not None:
            text = chunk.text.replace("\r", "\n")
            while end + 1 < len(text) and (match := self._pattern.search(text, end + 1)):
                start, end = chunk.get_line_span(match.start())
                yield start, end
        elif self._matcher is not None:
            rarest_word = min(map(fold_text, self._matcher.words), key=chunk.folded.count)
            while (offset := chunk.folded.find(rarest_word, end + 1)) >= 0:
                start, end = chunk.get_line_span(offset)
                yield start, end

    def _process_line(self, line: str, is_redrawn: bool) -> None:
        progress_bar = _TQDM_BAR.search(line)
        if progress_bar and line[progress_bar.end() :].strip():  # The script printed after a progress bar.
            self._process_segment(line[: progress_bar.end()], is_redrawn=True)
            self._process_segment(line[progress_bar.end() :], is_redrawn)
        else:
            self._process_segment(line, is_redrawn or progress_bar is not None)

    def _process_segment(self, line: str, is_redrawn: bool) -> None:
        value, epoch, step = self._parse_segment(line)
        if epoch is not None:
            self._is_in_rich_bar = _RICH_BAR.search(line) is not None
        if value is None:
            self._update_counter("epoch", epoch)
            self._update_counter("step", step)
            return
        if "eval_runtime" in line:  # The Hugging Face Trainer.
            self.assigner.assume_completed_epochs()
        template = _NUMBERS.sub("", line)
        batch = _parse_batch_counter(line, epoch, value)
        self.assigner.add_match(MetricMatch(value, template, epoch, step, batch, is_redrawn or self._is_in_rich_bar))

    def _parse_segment(self, line: str) -> tuple[float | None, ProgressCounter | None, ProgressCounter | None]:
        """Return the value, the epoch and the step."""
        if self._pattern is None:
            value = None if self._matcher is None else self._matcher.find_value(line)
        elif match := self._pattern.search(line):
            value = parse_number((match[_get_value_groups(self._pattern)[0]] or "").rstrip(",;"))
            if self._has_counter_groups:
                return value, _parse_counter_group(match, "epoch"), _parse_counter_group(match, "step")
        else:
            return None, None, None
        return value, parse_counter(line, "epoch"), parse_counter(line, "step")

    def _scan_counters(self, chunk: TextChunk, start: int, end: int) -> None:
        """Read the last epoch and the last step between the offsets `start` and `end`."""
        if self._has_counter_groups:
            return
        if not self.assigner.has_matched:
            self._scan_first_epochs(chunk, start, end)
        for unit, keywords in _COUNTER_KEYWORDS.items():
            limit = end
            for _ in range(_MAX_COUNTER_ATTEMPTS):
                offset = max(chunk.folded.rfind(keyword, start, limit) for keyword in keywords)
                if offset < 0 or self._read_counter(unit, chunk, offset):
                    break
                limit, _ = chunk.get_line_span(offset)

    def _scan_first_epochs(self, chunk: TextChunk, start: int, end: int) -> None:
        """The first epoch counters determine whether epochs are zero-based, and whether they have a total."""
        for _ in range(_MAX_COUNTER_ATTEMPTS):
            offset = chunk.folded.find(b"epoch", start, end)
            if offset < 0:
                return
            self._read_counter("epoch", chunk, offset)
            _, start = chunk.get_line_span(offset)

    def _read_counter(self, unit: Unit, chunk: TextChunk, offset: int) -> bool:
        start, end = chunk.get_line_span(offset)
        line = chunk.text[max(start, offset - _SHORT_LINE_LENGTH) : min(end, offset + _SHORT_LINE_LENGTH)]
        counter = parse_counter(line, unit)
        if unit == "epoch" and counter is not None:
            self._is_in_rich_bar = _RICH_BAR.search(line) is not None
        return self._update_counter(unit, counter)

    def _update_counter(self, unit: Unit, counter: ProgressCounter | None) -> bool:
        """Apply a counter from a line without the metric, and return whether it was accepted."""
        if counter is None:
            return False
        previous = self.last_counters.get(unit)
        # After "Epoch 3/50", a message that mentions epoch 30 is not a counter.
        if unit == "epoch" and previous is not None and previous.total is not None and counter.total is None:
            if not 0 <= counter.number - previous.number <= 1:
                return False
            counter = counter._replace(total=previous.total)
        self.last_counters[unit] = counter
        self.assigner.set_counter(unit, counter)
        return True

    def _collect_names(self, text: str) -> None:
        """Count the most recent field names, for the message that reports a missing metric."""
        lines = TextChunk(text[-_NAME_SAMPLE_LENGTH:]).subsample_lines().text.splitlines()
        complete_lines = lines[1:] if len(text) > _NAME_SAMPLE_LENGTH else lines
        for line in complete_lines[-_MAX_SAMPLED_LINES:]:
            for field in parse_fields(line[:_SHORT_LINE_LENGTH]):
                self.name_counts[field.name] = self.name_counts.pop(field.name, 0) + 1
        for name in list(self.name_counts)[:-_MAX_NAME_COUNT]:
            del self.name_counts[name]


def _parse_counter_group(match: re.Match[str], group: str) -> ProgressCounter | None:
    number = parse_number(match.groupdict().get(group) or "")
    return ProgressCounter(number) if number is not None and 0 <= number < 1e15 else None


def _parse_batch_counter(line: str, epoch: ProgressCounter | None, value: float) -> ProgressCounter | None:
    """Return a counter such as "15/400" or "batch 15" that is neither `epoch` nor `value` printed as a ratio."""
    for match in _BATCH_COUNTER.finditer(line):
        if match[3]:
            return ProgressCounter(float(match[3]))
        counter = ProgressCounter(number=float(match[1]), total=float(match[2]))
        if counter != epoch and counter.total and counter.number / counter.total != value:
            return counter
    return None


def read_output(path: Path, options: ReadOptions) -> tuple[list[LoggedCurve], list[str]]:
    """Return one curve per run in a file of saved output, and the field names that precede the first match."""
    parser = OutputParser(options.monitor, options.pattern, unit=options.unit)
    points = []
    with path.open("rb") as stream:
        while data := stream.read(MAX_LINE_LENGTH):
            points += parser.feed_bytes(data)
    if options.is_complete:
        points += parser.flush_points()
    runs = [list(run) for _, run in groupby(points, key=lambda point: point.restart_count)]
    curves = [
        LoggedCurve(
            epochs=np.array([point.epoch for point in run]),
            values=np.array([point.value for point in run]),
            monitor=options.monitor,
            max_epochs=parser.assigner.total,
            unit=parser.assigner.unit,
            writer="script",
        )
        for run in runs
    ]
    return curves, list(parser.name_counts)
