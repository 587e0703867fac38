"""Decoding of terminal output to plain-text lines that are fast to search."""

import codecs
import re
from collections import Counter
from itertools import accumulate

MAX_LINE_LENGTH = 2**16
_MAX_FIELD_LENGTH = 2**11
_MAX_RARE_LINE_COUNT = 4
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
_BACKSPACES = re.compile("\b+")
_FOLD_TABLE = bytes.maketrans(bytes(range(65, 91)) + b"\r", bytes(range(97, 123)) + b"\n")


class LineBuffer:
    """Decodes one stream to complete lines. A line that ends with a carriage return is overwritten by the next."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._partial_line = ""

    def decode_lines(self, data: bytes) -> str:
        text = self._partial_line + self._decoder.decode(data)
        # A trailing carriage return stays buffered, because a line feed may follow.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1), text.rfind("\b")) + 1
        if len(text) - end > MAX_LINE_LENGTH:
            end = text.rfind(", ", -_MAX_FIELD_LENGTH) + 1 or len(text)
        self._partial_line = text[end:]
        return _strip_control_sequences(text[:end])

    def flush_partial_line(self) -> str:
        text = self._partial_line
        self._partial_line = ""
        return _strip_control_sequences(text)


def _strip_control_sequences(text: str) -> str:
    if "\x1b" in text:
        text = _ESCAPE_SEQUENCE.sub("", text)
    if "\b" in text:
        text = _BACKSPACES.sub("\r", text)
    return text.replace("\r\n", "\n") if "\r" in text else text


class TextChunk:
    """Complete lines of `text`. `folded` is a copy for searching, with the same offsets."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.folded = fold_text(text)

    def get_line_span(self, offset: int) -> tuple[int, int]:
        end = self.folded.find(b"\n", offset)
        return self.folded.rfind(b"\n", 0, offset) + 1, len(self.text) if end < 0 else end

    def subsample_lines(self) -> TextChunk:
        """Return a chunk that keeps only the last of any frequent lines that differ only in their numbers."""
        templates = self.folded.translate(None, b"0123456789 .+-").split(b"\n")
        counts = Counter(templates)
        last_index = dict(zip(templates, range(len(templates)), strict=True))
        indices = [i for i, key in enumerate(templates) if counts[key] <= _MAX_RARE_LINE_COUNT or last_index[key] == i]
        # These exclude line terminators, so line i starts at offsets[i] + i.
        offsets = [0, *accumulate(map(len, self.folded.split(b"\n")))]
        return TextChunk("".join(self.text[offsets[i] + i : offsets[i + 1] + i + 1] for i in indices))


def fold_text(text: str) -> bytes:
    """Encode `text` as lowercase ASCII of the same length, with a line feed for each carriage return."""
    return text.encode("ascii", "replace").translate(_FOLD_TABLE)
