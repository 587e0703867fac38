"""Table formats and layouts, directory searches, and Python objects."""

import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutoff import Curve, CutoffWarning, LogError, read_logs
from cutoff.logs import read, sources

CLEAN_CSV = "epoch,loss,val_acc\n0,2.5,0.25\n1,1.125,0.5\n2,0.75,0.625\n"
POINTS = [1, 2, 3], [0.25, 0.5, 0.625]


@pytest.fixture
def read_log(tmp_path):
    def write_and_read(text, monitor="val_acc", name="log.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs(tmp_path / name, monitor, **options)

    return write_and_read


def get_points(curves):
    return {name: (curve.epochs.tolist(), curve.values.tolist()) for name, curve in curves.items()}


CSV_VARIANTS = {
    "bom": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "doubled carriage returns": CLEAN_CSV.replace("\n", "\r\r\n"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'epoch,val_acc\n0,"0,25"\n1,"0,5"\n2,"0,625"\n',
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "padding": CLEAN_CSV.replace(",", " ,    "),
    "capitalized header": CLEAN_CSV.replace("epoch,loss,val_acc", "Epoch,Loss,Val Acc"),
    "empty rows": "\n,,\n" + CLEAN_CSV.replace("\n", "\n\n,,\n"),
    "title": "Results, by epoch\nmetric,val_acc\n\n" + CLEAN_CSV,
    "trailing delimiters": CLEAN_CSV.replace("\n", ",\n"),
    "repeated header": CLEAN_CSV.replace("\n2,", "\nepoch,loss,val_acc\n2,"),
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "no final newline": CLEAN_CSV.strip(),
    "newest first": "epoch,val_acc\n3,0.625\n2,0.5\n1,0.25\n",
    "percentages": "epoch,val_acc\n1,25%\n2,50 %\n3,62.5%\n",
    "index and no epoch": ",loss,val_acc\n0,2,0.25\n1,1,0.5\n2,1,0.625\n",
    "values only": "val_acc\n0.25\n0.5\n0.625\n",
    "last epoch repeated": "epoch,val_acc\n1,0.25\n2,0.1\n2,0.5\n3,0.625\n",
    "resumed, then shorter": "epoch,val_acc\n1,0.25\n2,0.1\n3,0.1\n4,0.1\n2,0.5\n3,0.625\n",
    "tensorboard download": "Wall time,Step,Value\n1700000001,0,0.25\n1700000002,1,0.5\n1700000003,2,0.625\n",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_same_curve(read_log, variant):
    assert get_points(read_log(CSV_VARIANTS[variant])) == {"log": POINTS}


@pytest.mark.parametrize(
    "text",
    [
        '{"loss": [3, 2, 1], "val_acc": [0.25, 0.5, 0.625]}',
        '[{"val_acc": 0.25}, {"val_acc": 0.5}, {"val_acc": 0.625}]',
        '{"epoch": 0, "val": {"acc": 0.25}}\n\n{"epoch": 1, "val": {"acc": 0.5}}\n{"epoch": 2, "val": {"acc": 0.625}}',
    ],
)
def test_json_variants_give_same_curve(read_log, text):
    assert get_points(read_log(text, name="log.json")) == {"log": POINTS}


TWO_RUNS = {"a": ([1, 2], [0.1, 0.2]), "b c": ([1], [0.3])}
LAYOUTS = {
    "long": "run,epoch,val_acc\na,0,0.1\nb c,0,0.3\na,1,0.2\n",
    "long with totals": "run,epoch,val_acc\na,1,0.1\na,2,0.2\nb\N{NO-BREAK SPACE}c,1,0.3\nTotal,4,0.6\n",
    "long with row ids": "id,model,epoch,val_acc\n1,a,1,0.1\n2,a,2,0.2\n3,b c,1,0.3\n",
    "wide": "epoch,a,b c\n1,0.1,0.3\n2,0.2,\n",
    "transposed": "run,epoch_1,epoch_2\na,0.1,0.2\nb c,0.3,\n",
    "weights and biases": (
        '"Step","a - val_acc","a - val_acc__MIN","a - val_acc__MAX","b c - _step","b c - val_acc","b c - loss"\n'
        '"0","0.1","0","1","0","0.3","9"\n"1","0.2","0","1","","",""\n'
    ),
    "mlflow": "run_id,key,value,step\na,loss,9,0\na,val_acc,0.1,0\nb c,val_acc,0.3,0\na,loss,8,1\na,val_acc,0.2,1\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_same_runs(read_log, layout):
    assert get_points(read_log(LAYOUTS[layout])) == TWO_RUNS


def test_ultralytics_padded_and_unpadded_formats(read_log):
    old = f"{'epoch':>23},   metrics/mAP50(B)\n{0:23},      0.1\n{1:23},  0.2\n"
    new = "epoch,time,metrics/mAP50(B),metrics/mAP50-95(B)\n1,20.5,0.1,0.05\n2,40,0.2,0.1\n"
    assert (
        get_points(read_log(old, "metrics/mAP50(B)"))
        == get_points(read_log(new, "metrics/mAP50(B)"))
        == {"log": TWO_RUNS["a"]}
    )
    assert read_log(new, "metrics/mAP50(B)")["log"].seconds.tolist() == [20.5, 40]


@pytest.mark.parametrize(
    ("name", "times"),
    [("time", [10, 20, 31]), ("time", [10, 10, 11]), ("timestamp", [1.7e12, 1.7e12 + 1e4, 1.7e12 + 2.1e4])],
)
def test_seconds_from_cumulative_time_duration_or_timestamp(read_log, name, times):
    text = f"epoch,{name},val_acc\n" + "".join(f"{epoch},{time},0.5\n" for epoch, time in enumerate(times))
    assert read_log(text)["log"].seconds == pytest.approx([10, 20, 31], abs=0.5)


def test_thousands_separator_follows_table_decimal_mark(read_log):
    assert get_points(read_log("step;val_acc\n500;0,5\n1.000;1.200,5\n"))["log"] == ([500, 1000], [0.5, 1200.5])
    assert get_points(read_log('step,val_acc\n500,0.5\n"1,000","1,200.5"\n'))["log"] == ([500, 1000], [0.5, 1200.5])


def test_explicit_run_and_epoch_columns(read_log):
    text = "lr,seed,pass,val_acc\n1,0,1,0.1\n1,0,2,0.2\n1,7,1,0.3\n"
    curves = read_log(text, run_column=["lr", "seed"], epoch_column="pass")
    assert get_points(curves) == {"lr=1 seed=0": TWO_RUNS["a"], "lr=1 seed=7": TWO_RUNS["b c"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch;val_acc\n1;1,234\n2;2,345\n", "line 2: '1,234' may have a decimal comma or a thousands separator"),
        ("epoch,val_acc\n1,0,5\n", "line 2: 3 cells under a header of 2"),
        ("epoch,loss,val_acc\n1,2,0.5\n2,0.5\n3,2,0.5\n", "line 3: 2 cells"),
        ("Title\nepoch,val_acc\n1,0.5\n\n2,#DIV/0!\n", "line 5: '#DIV/0!' in column 'val_acc' is not a number"),
        ("epoch,val_acc\n1,0.5\nmean,0.5\n", "line 3: 'mean' in column 'epoch'"),
        ("epoch,val_acc\n1,0.5\n,0.5\n", "line 3: this row has a value but no epoch"),
        ("epoch,val_acc\n-1,0.5\n", "line 2: 'epoch' must count up"),
        ("epoch,val_acc\n1,.1\n1,.2\n2,.3\n2,.4\n", "line 3: epoch 1 is repeated"),
        ("run,epoch,val_acc\na,1,.1\n,2,.2\na,3,.2\n", "line 3: 'run' is empty"),
        ("epoch,val_acc,val_acc\n1,.1,.2\n", "all match 'val_acc'"),
        ('epoch,val_acc,note\n1,.1,"open\n2,.2,x\n3,.3,x\n', "line 2: an unclosed quote"),
        ("epoch,val_acc\n" + "".join(f"{2 * n},NaN\n{2 * n + 1},.5\n" for n in range(4)), "line 2: NaN means diverged"),
        ("run,epoch,val_acc\na,9,.1\nb,9,.2\n", "one row for each run"),
        ("epoch,val_ac,lr\n1,.1,.1\n", "Did you mean 'val_ac'"),
        ("epoch,score,lr\n1,.1,.1\n", "Available: 'lr', 'score'"),
        (CLEAN_CSV.encode("utf-16"), "not UTF-8"),
        ("epoch,val_acc\n", "no rows"),
        ("", "no header"),
    ],
)
def test_invalid_or_ambiguous_table_raises(read_log, text, message):
    with pytest.raises(LogError, match=f"log.csv.*{message}"):
        read_log(text)


def test_partial_last_row_is_skipped(read_log):
    with pytest.warns(CutoffWarning, match="line 5: the last row is incomplete"):
        assert get_points(read_log(CLEAN_CSV + "3,0.5")) == {"log": POINTS}


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    runs=st.lists(st.lists(st.floats(allow_nan=False), min_size=2, max_size=5), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    first_epoch=st.sampled_from([0, 1]),
)
def test_floats_round_trip_exactly(tmp_path_factory, runs, delimiter, first_epoch):
    path = tmp_path_factory.mktemp("exact") / "log.csv"
    rows = [
        (f"r{run}", epoch, value) for run, values in enumerate(runs) for epoch, value in enumerate(values, first_epoch)
    ]
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in [("run", "epoch", "score"), *rows]))
    expected = {f"r{run}": (list(range(1, len(values) + 1)), values) for run, values in enumerate(runs)}
    assert get_points(read_logs(path, "score")) == expected


def test_directory_search_skips_unrelated_files(tmp_path, recwarn):
    files = {
        "v10/log.csv": CLEAN_CSV,
        "v2/log.csv": CLEAN_CSV,
        "v2/last.ckpt": "\0\1",
        "v2/._log.csv": "\0\1",
        "v2/predictions.csv": "id,label\n1,cat\n2,dog,extra\n",
        "v2/config.json": '{"layers": [1, 2], "lr": 0.1}',
        "v2/broken.json": "{",
        "v2/todo.csv": "step,what\nfirst,clean up\nsecond,a,b\n",
        "notes.txt": "val_acc was poor, so we ran it again\n",
        "final.csv": "run,epoch,val_acc\na,3,0.6\nb,3,0.7\n",
        ".ipynb_checkpoints/log-checkpoint.csv": CLEAN_CSV,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "latest").symlink_to("v10")
    (tmp_path / "v2/loop").symlink_to(tmp_path)
    (tmp_path / "labels.csv").write_bytes("id,café\n".encode("cp1252"))
    os.mkfifo(tmp_path / "pipe.csv")
    assert list(get_points(read_logs(tmp_path, "val_acc")).items()) == [("v2/log", POINTS), ("v10/log", POINTS)]
    assert len(read_logs(list((tmp_path / "v2").glob("*.*")), "val_acc")) == 1  # As a shell passes v2/*.
    assert not recwarn


def test_directory_search_raises_for_non_utf8_log(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN_CSV)
    (tmp_path / "b.csv").write_text(CLEAN_CSV, encoding="utf-16")
    with pytest.raises(LogError, match=r"b\.csv is not UTF-8"):
        read_logs(tmp_path, "val_acc")


def test_summary_table_is_not_a_run(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN_CSV)
    (tmp_path / "summary.csv").write_text("lr,val_acc\n0.1,0.9\n0.2,0.8\n")
    with pytest.warns(CutoffWarning, match="no epoch column .*summary.csv"):
        assert list(read_logs(tmp_path, "val_acc")) == ["a"]


def test_colliding_run_names_are_disambiguated(tmp_path):
    for name in ("x.csv", "y.csv"):
        (tmp_path / name).write_text(LAYOUTS["long"])
    (tmp_path / "x.tsv").write_text(CLEAN_CSV.replace(",", "\t"))
    assert len(read_logs(tmp_path, "val_acc")) == 5
    assert len(read_logs([tmp_path / "x.csv", tmp_path / "x.csv"], "val_acc")) == 2


def test_missing_empty_and_unsupported_paths_raise(tmp_path):
    with pytest.raises(LogError, match="no such file or directory"):
        read_logs(tmp_path / "*.csv", "val_acc")
    with pytest.raises(LogError, match="found no CSV, JSON or TensorBoard logs"):
        read_logs(tmp_path, "val_acc")
    (tmp_path / "log.xlsx").touch()
    with pytest.raises(LogError, match="Save it as CSV"):
        read_logs(tmp_path / "log.xlsx", "val_acc")


def test_size_limit_is_checked_before_parsing_and_excludes_datasets(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN_CSV)
    (tmp_path / "train.csv").write_text("pixel,label\n")
    os.truncate(tmp_path / "train.csv", sources.MAX_TEXT_BYTES + 1)
    assert list(read_logs(tmp_path, "val_acc")) == ["log"]
    os.truncate(tmp_path / "log.csv", sources.MAX_TEXT_BYTES + 1)
    with pytest.raises(LogError, match="over the limit of 512 MiB"):
        read_logs(tmp_path, "val_acc")


def test_run_count_limit_raises(read_log, monkeypatch):
    monkeypatch.setattr(read, "MAX_RUNS", 1)
    with pytest.raises(LogError, match="over 1 runs"):
        read_log(LAYOUTS["long"])


@pytest.mark.parametrize(
    "logs",
    [
        {"a": [0.1, 0.2], "b c": (0.3, None)},
        {"a": Curve([1, 2], [0.1, 0.2]), "b c": np.ma.masked_invalid([0.3, np.nan])},
        {"a": {"val_acc": [0.1, 0.2], "loss": [2, 1]}, "b c": pd.DataFrame({"epoch": [0], "val_acc": [0.3]})},
        pd.DataFrame({"run": ["a", "a", "b c"], "epoch": [1, 2, 1], "val_acc": [0.1, 0.2, 0.3]}),
        pd.DataFrame({"a": [0.1, 0.2], "b c": [0.3, np.nan]}),
        pd.DataFrame([[0.1, 0.2], [0.3, np.nan]], index=["a", "b c"]),
    ],
)
def test_python_objects_give_same_runs(logs):
    assert get_points(read_logs(logs, "val_acc")) == TWO_RUNS


def test_array_ends_at_first_trailing_nan():
    curves = read_logs(np.array([[1, 2, 3, 4], [1, np.nan, np.nan, np.nan]]))
    assert [len(curve) for curve in curves.values()] == [4, 2]


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        (np.ones(3), "a row for each run"),
        (np.ones((2, 2, 2)), "a row for each run"),
        ({"a": Curve([0, 1], [1, 1])}, "must be positive and increasing"),
        ({"a": Curve([1, 2], [1])}, "one value for each epoch"),
        ({"a": Curve([1], [1], [np.nan])}, "seconds"),
        ({"a": {"loss": [1]}}, "Available: 'loss'"),
        ({"loss": [2, 1], "val_accuracy": [0.1, 0.2]}, "Did you mean 'val_accuracy'"),
        ([], "no runs"),
    ],
)
def test_invalid_objects_raise(logs, message):
    with pytest.raises(LogError, match=message):
        read_logs(logs, "val_acc")


def test_optuna_study_gives_trial_curves():
    import optuna

    study = optuna.create_study(direction="maximize")
    for values, state in (([0.1, 0.2], "COMPLETE"), ([0.3], "PRUNED")):
        trial = {"value": values[-1], "intermediate_values": dict(enumerate(values))}
        study.add_trial(optuna.trial.create_trial(state=optuna.trial.TrialState[state], **trial))
    curves = read_logs(study)
    assert list(get_points(curves).values()) == list(TWO_RUNS.values())
    assert curves["trial 1"].unfinished and curves["trial 1"].mode == "max"
