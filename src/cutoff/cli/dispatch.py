"""Dispatch of a command line to its command. A usage error prints one line, without a traceback."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from cutoff.cli.arguments import build_parser
from cutoff.errors import CutoffWarning, MissingParameterError
from cutoff.extras import MissingExtraError
from cutoff.report.text import escape_text

# The command-line form of each parameter that the library can require.
_FLAGS_BY_PARAMETER = {
    "mode": "--mode max or --mode min",
    "n_classes": "--n-classes, or --sweep",
    "sweep": "--sweep as well",
    "max_epochs": "--max-epochs or --max-steps",
    "repeat": "--repeat",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            # matplotlib warns about each character of a run name that its font lacks.
            warnings.filterwarnings("ignore", category=UserWarning, module=r"cutoff\.report\.plot$")
            warnings.simplefilter("default", CutoffWarning)
            warnings.showwarning = lambda message, *_, **__: _print_diagnostic("warning", message)
            exit_code: int | None = importlib.import_module(f"cutoff.cli.{options.command}").run_command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `cutoff status runs | head`. Python would flush stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, MissingExtraError) as error:
        _print_diagnostic("error", error)
        return 1
    return exit_code or 0


def _print_diagnostic(severity: str, message: object) -> None:
    if isinstance(message, MissingParameterError) and message.parameter in _FLAGS_BY_PARAMETER:
        message = f"{message.problem}: pass {_FLAGS_BY_PARAMETER[message.parameter]}."
    print(f"cutoff: {severity}: {escape_text(str(message))}", file=sys.stderr)
