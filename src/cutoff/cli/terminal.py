"""Tables and progress bars. All strings are wrapped in `Text`, so that rich never parses a run name as markup."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cutoff.extras import require_extra
from cutoff.report.text import MAX_NAME_LENGTH, escape_text

with require_extra("cli"):
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console, JustifyMethod
    from rich.progress import Progress, TimeElapsedColumn
    from rich.table import Table
    from rich.text import Text

type Row = Sequence[str | Text]

_STATE_STYLES = {
    "running": "cyan",
    "cut": "yellow",
    "skipped": "yellow",
    "diverged": "magenta",
    "aborted": "red",
    "killed": "red",
    "silent": "red",
}
_MIN_WRAP_WIDTH = 14


def create_console() -> Console:
    """Return a console on standard output. It does not wrap lines in a file or a pipe."""
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def create_text(text: str, style: str = "") -> Text:
    return Text(escape_text(text), style)


def build_table(headings: Sequence[str], rows: Sequence[Row], numeric_columns: range, max_width: int) -> Table:
    """Return a table without its empty columns. To fit `max_width`, the widest non-numeric column wraps first."""
    cells = [[cell if isinstance(cell, Text) else create_text(cell) for cell in row] for row in rows]
    widths = {}
    for index, heading in enumerate(headings):
        if cell_width := max((row[index].cell_len for row in cells), default=0):
            widths[index] = max(cell_width, *map(cell_len, heading.split("\n")))
    text_columns = [index for index in widths if index not in numeric_columns]
    while text_columns and sum(widths.values()) + 2 * len(widths) > max_width + 2:
        widest = max(text_columns, key=widths.__getitem__)
        if widths[widest] <= _MIN_WRAP_WIDTH:
            break
        widths[widest] -= 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, width in widths.items():
        justify: JustifyMethod = "right" if index in numeric_columns else "left"
        table.add_column(Text(headings[index]), justify=justify, max_width=width, overflow="fold")
    for row in cells:
        table.add_row(*(row[index] for index in widths))
    return table


def format_name(name: str, is_bold: bool) -> Text:
    return Text(escape_text(name, MAX_NAME_LENGTH), "bold" if is_bold else "")


def format_state(state: str) -> Text:
    return create_text(state, _STATE_STYLES.get(state, ""))


def format_omitted_rows(count: int, noun: str) -> list[Text]:
    return [create_text(f"... and {count:,} more {noun}s (--all lists them).", "dim")] if count > 0 else []


@contextmanager
def show_progress() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yield `update_progress(label, completed, total)` for a transient progress bar on standard error."""
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, refresh_per_second=5) as progress:
        task = progress.add_task("", total=None)
        yield lambda label, completed, total: progress.update(task, description=label, completed=completed, total=total)
