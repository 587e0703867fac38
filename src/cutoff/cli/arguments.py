"""The commands and their options."""

import argparse
import os
from typing import NoReturn

from cutoff.cli.argument_types import parse_count, parse_plot_path, parse_rule, parse_seconds, parse_strictness
from cutoff.report.text import escape_text
from cutoff.rules import STRICTNESS


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cutoff: error: {escape_text(message)} (see {self.prog} --help)\n")


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version  # Too slow to import for every command.

        print(f"cutoff {version('cutoff-act')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser("cutoff", description="Stop doomed training runs early without losing the best one.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        return subparsers.add_parser(name, help=summary, description=description, epilog=f"Example: cutoff {example}")

    _add_demo_options(add_command("demo", "train a real cross-validated search with and without stopping", "demo"))
    example = "run --sweep runs/ --monitor val_loss --max-epochs 50 -- python train.py --lr 0.1"
    _add_run_options(add_command("run", "run a training script, and stop it if it is doomed", example))
    example = "replay lightning_logs --monitor val_acc --plot replay.png"
    _add_replay_options(add_command("replay", "show what cutoff would have done to past runs", example))
    _add_status_options(add_command("status", "show a live or finished sweep", "status runs/lr-search --follow"))
    example = "forget runs/lr-search lr=0.1"
    _add_forget_options(add_command("forget", "exclude runs from a sweep, without deleting them", example))
    return parser


def _add_demo_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--runs", type=parse_count, default=30, metavar="N", help="number of configurations (default: 30)")
    add("--folds", type=parse_count, default=5, metavar="N", help="folds per configuration (default: 5)")
    add("--epochs", type=parse_count, default=25, metavar="N", help="epochs of a full run (default: 25)")
    add("--seed", type=int, default=0, help="seed of the folds and the configurations (default: 0)")
    _add_output_options(parser, default_plot="cutoff-demo.png")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "cutoff run [OPTIONS] -- COMMAND [ARGUMENT ...]"
    add = parser.add_argument
    add("script", nargs=argparse.REMAINDER, metavar="COMMAND", help="the script and its arguments, after --")
    add("--sweep", metavar="DIRECTORY", help="compare with the other runs in this directory (default: standalone)")
    _add_metric_options(parser)
    add("--task", metavar="NAME", help="the name of the data and code; runs of different tasks are not compared")
    add("--logs", metavar="PATH", help="follow this CSV, JSON or TensorBoard log instead of the output")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive("--max-epochs", type=float, metavar="N", help="full run length (default: the command's --epochs)")
    add_exclusive("--max-steps", type=float, metavar="N", help="full run length, for a script that counts steps")
    _add_rule_options(parser)
    add("--n-classes", type=int, metavar="N", help="the class count, for the accuracy of a standalone run")
    add("--dry-run", action="store_true", help="print where the run would stop, without stopping it")
    add("--name", help="the run's name (default: its command); the same name resumes that run")
    add("--param", action="append", default=[], metavar="KEY=VALUE", help="a hyperparameter that the command lacks")
    add("--repeat", metavar="OPTION", help="the command's seed or fold option, such as seed; or that number itself")
    add("--repeats", type=parse_count, metavar="N", help="number of seeds or folds per configuration")
    add("--checkpoint", metavar="PATH", help="where the script saves its best weights, for status to show")
    add("--kill-after", type=parse_seconds, default=10.0, metavar="SECONDS", help="SIGTERM timeout (default: 10)")
    add("-q", "--quiet", action="store_true", help="print only warnings")


def _add_replay_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOGS", help="paths or globs: CSV, JSON, TensorBoard, saved output or a sweep")
    _add_metric_options(parser)
    _add_task_option(parser)
    add("--max-epochs", type=float, metavar="N", help="full run length (default: as logged, or the longest)")
    _add_rule_options(parser)
    add("--n-classes", type=int, metavar="N", help="compare the literal ACT rule, with this class count")
    add("--workers", type=parse_count, default=1, metavar="N", help="number of concurrent runs (default: 1)")
    add("--orders", type=int, metavar="N", help="number of shuffled orders (default: up to 20, fewer for many runs)")
    add("--seed", type=int, default=0, help="seed of the shuffles (default: 0)")
    add("--repeat", default=True, metavar="NAME", help="hyperparameter that identifies repeats (default: seed, fold)")
    add("--no-repeats", dest="repeat", action="store_false", help="treat every log as an independent run")
    add("--jobs", type=parse_count, metavar="N", help="processes for a large replay (default: the CPU count, up to 6)")
    add("--run-column", action="append", metavar="NAME", help="column that identifies runs; may be repeated")
    add("--epoch-column", metavar="NAME", help="column that counts epochs")
    add("--skip-doubtful", action="store_true", help="skip files that cannot be parsed unambiguously")
    _add_output_options(parser)
    _add_row_limit_options(parser)
    parser.set_defaults(strictness="balanced", jobs=min(os.process_cpu_count() or 1, 6))


def _add_status_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", metavar="DIRECTORY", help="the sweep directory, which is only read")
    _add_task_option(parser)
    add("-f", "--follow", action="store_true", help="redraw when the sweep changes, until Ctrl-C")
    add("--interval", type=parse_seconds, default=2.0, metavar="SECONDS", help="polling interval (default: 2)")
    add("--csv", action="store_true", help="print a row for each run, and a column for each hyperparameter")
    _add_output_options(parser)
    _add_row_limit_options(parser)


def _add_forget_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIRECTORY", help="the sweep directory")
    parser.add_argument("names", nargs="*", metavar="NAME", help="run names, as cutoff status shows them")
    parser.add_argument("--undo", nargs="*", metavar="NAME", help="restore these runs, or all if no name is given")
    parser.add_argument("--attempt", type=parse_count, metavar="N", help="with --undo, make this attempt the result")
    _add_task_option(parser)


def _add_task_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="NAME", help="the sweep's task to use (default: the latest)")


def _add_metric_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--monitor", metavar="METRIC", help="the metric, such as val_accuracy")
    parser.add_argument("--mode", choices=("max", "min"), help="its direction, if its name does not imply one")
    parser.add_argument("--pattern", metavar="REGEX", help="matches the metric in output with a nonstandard format")


def _add_rule_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    levels = f"{', '.join(STRICTNESS)} or a number from 0 to 1 (default: balanced)"
    add("--strictness", type=parse_strictness, metavar="LEVEL", help=levels)
    add("--grace", type=float, default=0, metavar="N", help="cut no run within N epochs")
    add("--patience", type=int, default=1, metavar="N", help="consecutive misses before a cut (default: 1)")
    add("--rule", type=parse_rule, metavar="RULE", help='a rule in Python syntax, such as "Plateau(5) | Target(0.99)"')


def _add_output_options(parser: argparse.ArgumentParser, default_plot: str | None = None) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    suffix = f" (default: {default_plot})" if default_plot else ""
    plot_help = f"draw the curves, threshold and cuts to a PNG, SVG or PDF{suffix}"
    parser.add_argument("--plot", type=parse_plot_path, default=default_plot, metavar="FILE", help=plot_help)


def _add_row_limit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--top", type=parse_count, default=100, metavar="N", help="list N runs (default: 100)")
    parser.add_argument("--all", dest="top", action="store_const", const=None, help="list every run")
