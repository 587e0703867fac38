"""Inputs that the fuzzer found, and values at the limits of the float range."""

import itertools
import re

import pytest
from support import reader_invariants

from cutoff import LogError

# Each case has its format, its content, and the expected epochs and values by run name.
ACCEPTED_LOGS = {
    "horizon before the first value": (
        "json",
        '{"epoch": 6, "global_step": 24, "max_steps": 1, "log_history": '
        '[{"epoch": 1, "val_acc": 0.1}, {"epoch": 2, "val_acc": 0.2}]}',
        {"log": ([1, 2], [0.1, 0.2])},
    ),
    "decreasing steps": (
        "table",
        "epoch,step,val_acc\n0,9,1\n1,5,2\n1,7,2\n2,0,3\n",
        {"log": ([1, 1.5, 2, 3], [1, 2, 2, 3])},
    ),
    "non-finite times": ("table", "epoch,time,val_acc\n1,inf,1\n2,nan,2\n", {"log": ([1, 2], [1, 2])}),
}
# These do not name the metric, so a directory search skips them.
WIDE_TABLES = {
    "largest values": (
        "epoch,a,b\n1,1e308,-1e308\n2,-1e308,-1e308\n3,1.7e308,-1e308\n",
        {"a": ([1, 2, 3], [1e308, -1e308, 1.7e308]), "b": ([1, 2, 3], [-1e308] * 3)},
    ),
    "subnormal epochs": (
        "epoch,a,b\n1e-320,1,0\n2e-320,2,0\n1e15,3,0\n",
        {"a": ([1e-320, 2e-320, 1e15], [1, 2, 3]), "b": ([1e-320, 2e-320, 1e15], [0, 0, 0])},
    ),
}
REJECTED_LOGS = {
    "nesting that overflows the stack": ("json", '{"val_acc": ' + "[" * 100_000, "log.json.*not valid JSON"),
    "integer over the digit limit": ("json", '{"val_acc": [1' + "0" * 5000 + "]}", "log.json.*not valid JSON"),
    "only a value before training": ("table", "epoch,step,val_acc\n0,0,1\n0,9,\n1,19,\n", "no values of 'val_acc'"),
    "cell over the csv field limit": ("table", "epoch,val_acc\n1," + "9" * 200_000, "log.csv, line 2: field larger"),
    "record that is not an event": ("events", "val_acc\xff\xff\xff", "record 1: the record is corrupt"),
}
PADDINGS = ["", " ", "  ", "   "]


@pytest.fixture(params=list(itertools.product(PADDINGS, [False, True])), ids=str)
def read_content(request, tmp_path):
    """Return a function that reads a log, with and without trailing padding, by file name and by directory search."""
    padding, search = request.param
    return lambda kind, text: reader_invariants.CHECKS[kind]((text + padding).encode(), tmp_path, search=search)


def assert_curves_equal(result, expected):
    assert isinstance(result, dict), result
    assert {name: (curve.epochs.tolist(), curve.values.tolist()) for name, curve in result.items()} == expected
    assert all(curve.seconds is None for curve in result.values())


def assert_rejected(result, message):
    assert isinstance(result, LogError)
    assert re.search(message, str(result))


@pytest.mark.parametrize("case", ACCEPTED_LOGS)
def test_edge_case_log_gives_expected_curves(case, read_content):
    kind, text, expected = ACCEPTED_LOGS[case]
    assert_curves_equal(read_content(kind, text), expected)


@pytest.mark.parametrize("case", WIDE_TABLES)
@pytest.mark.parametrize("padding", PADDINGS)
def test_wide_table_with_extreme_floats_is_read_only_if_named(case, padding, tmp_path):
    text, expected = WIDE_TABLES[case]
    content = (text + padding).encode()
    assert_curves_equal(reader_invariants.check_log("log.csv", content, tmp_path, search=False), expected)
    assert_rejected(reader_invariants.check_log("log.csv", content, tmp_path, search=True), "found no CSV")


@pytest.mark.parametrize("case", REJECTED_LOGS)
def test_corrupt_log_raises_expected_error(case, read_content):
    kind, text, message = REJECTED_LOGS[case]
    assert_rejected(read_content(kind, text), message)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb'"max_epochs": 4.0', b'"max_epochs": 0.01'),
        (rb'"max_epochs": 4.0', b'"max_epochs": 1e308'),
        (rb'"max_epochs": 4.0', b'"max_epochs": 1e-320'),
        (rb"\[1.0, ", b"[1e-320, "),
        (rb"\[2.0, ", b"[1e308, "),
        (rb", 2.0\]", b", 1e308]"),
        (rb"0\.9\d*", b"1.7e308"),
        (rb"0\.9\d*", b"NaN"),
        (rb'"epoch": \d\.0', b'"epoch": NaN'),
        (rb'"name": "a"', b'"name": ""'),
        (rb'"name": "a"', b'"name": "\\\\ud800"'),
        (rb'"lr": 0.1', b'"lr": ' + b"[" * 600 + b"]" * 600),
    ],
)
def test_corrupt_sweep_opens_and_accepts_reports(pattern, replacement, tmp_path):
    content, count = re.subn(pattern, replacement, reader_invariants.serialize_valid_sweep())
    assert count and any(run.epochs_trained for run in reader_invariants.check_sweep(content, tmp_path).runs)
