"""Logs in the formats that training frameworks write."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cutoff
from cutoff import CutoffWarning, LogError, read_logs

DATA = Path(__file__).parent / "data"
KERAS, LIGHTNING = DATA / "keras_csv", DATA / "lightning_csv"


def read_single_curve(*arguments, **options):
    (curve,) = read_logs(*arguments, **options).values()
    return curve


def read_column(path, name):
    with path.open() as stream:
        return [float(row[name]) for row in csv.DictReader(stream) if row[name]]


def test_keras_glob_gives_six_runs_with_one_based_epochs():
    curves = read_logs(KERAS / "lr*.csv", "val_accuracy")
    assert set(curves) == {"lr0.0001", "lr0.001", "lr0.01", "lr0.1", "lr1.0", "lr1e-05"}
    for name, curve in curves.items():
        assert curve.epochs.tolist() == list(range(1, 13))
        assert curve.values.tolist() == read_column(KERAS / f"{name}.csv", "val_accuracy")


@pytest.mark.parametrize(
    ("path", "monitor", "epochs"),
    [
        ("keras_csv/val_every_2.csv", "val_accuracy", range(2, 13, 2)),
        ("keras_csv/resumed.csv", "val_accuracy", range(1, 13)),
        ("keras_csv/resumed_overlap.csv", "val_accuracy", range(1, 13)),
        ("keras_csv/vector_metric_semicolon.csv", "val_accuracy", range(1, 4)),
        ("lightning_csv/sweep/version_0", "val_acc", range(1, 13)),
        ("lightning_csv/val_every_2", "val_acc", range(2, 13, 2)),
        ("lightning_csv/val_twice_per_epoch", "val_acc", np.arange(1, 11) / 2),
        ("lightning_csv/val_twice_per_epoch", "train_loss_epoch", range(1, 6)),
        ("lightning_csv/fit_then_validate", "val_acc", range(1, 4)),
        ("lightning_csv/resumed_same_version", "val_acc", range(7, 13)),
        ("lightning_csv/two_val_loaders_lr_monitor", "val_acc/dataloader_idx_1", range(1, 4)),
        ("hf/lr0.1", "eval_accuracy", np.arange(1, 9) * 0.75),
        ("tensorboard", "val_acc", range(1, 5)),
    ],
)
def test_epochs_match_framework_numbering(path, monitor, epochs):
    assert read_single_curve(DATA / path, monitor).epochs.tolist() == list(epochs)


@pytest.mark.parametrize(
    ("path", "monitor", "message"),
    [
        ("keras_csv/no_validation.csv", "val_accuracy", "no_validation.csv: the run has no values of 'val_accuracy'"),
        ("keras_csv/refit_epoch_restarts.csv", "val_accuracy", "restarts.csv, line 6: the epochs restart"),
        ("keras_csv/resumed_columns_shift.csv", "val_accuracy", "shift.csv, line 5: 6 cells under a header of 5"),
        ("keras_csv/vector_metric_semicolon.csv", "val_f1_score", "line 2: .* is a vector"),
        ("keras_csv/lr0.1.csv", "val_acuracy", "Did you mean 'val_accuracy'"),
        ("keras_csv/lr0.1.csv", None, "name the metric .* val_accuracy"),
        ("lightning_csv/two_val_loaders_lr_monitor", "val_acc", "idx_0' or 'val_acc/dataloader_idx_1"),
        ("hf", "accuracy", "Did you mean 'eval_accuracy'"),
        ("tensorboard", "acc", "Available: .*'val_acc'"),
    ],
)
def test_error_message_names_cause(path, monitor, message):
    with pytest.raises(LogError, match=message):
        read_logs(DATA / path, monitor)


def test_nan_is_kept_as_divergence():
    curve = read_single_curve(KERAS / "diverged_nan.csv", "val_loss")
    assert curve.epochs[0] == 1 and np.isnan(curve.values[0])


def test_ambiguous_file_fails_directory_read_unless_skipped():
    with pytest.raises(LogError, match="refit_epoch_restarts"):
        read_logs(KERAS, "val_accuracy")
    with pytest.warns(CutoffWarning) as warning_records:
        assert len(read_logs(KERAS, "val_accuracy", skip_doubtful=True)) == 11
    messages = " ".join(str(warning.message) for warning in warning_records)
    assert all(name in messages for name in ("refit_epoch_restarts", "resumed_columns_shift", "no_validation"))


def test_lightning_hyperparameters_are_loaded():
    curves = read_logs(LIGHTNING / "sweep", "val_acc")
    assert list(curves) == [f"version_{n}" for n in range(6)]
    assert curves["version_4"].params == {"lr": 0.1}


def test_resumed_lightning_log_infers_numbering_from_steps(tmp_path):
    path = shutil.copy(LIGHTNING / "resumed/version_1/metrics.csv", tmp_path / "renamed.csv")
    assert read_single_curve(path, "val_acc").epochs[0] == 7


def test_lightning_log_truncated_mid_epoch(tmp_path):
    lines = (LIGHTNING / "val_twice_per_epoch/version_0/metrics.csv").read_text().splitlines(keepends=True)
    (tmp_path / "metrics.csv").write_text("".join(lines[:13]))
    assert read_single_curve(tmp_path, "val_acc").epochs.tolist() == [0.5, 1, 1.5, 2, 2.5]


def test_tensorboard_values_match_csv_logger_and_have_times():
    curve = read_single_curve(DATA / "tensorboard", "val_loss")
    assert curve.values.tolist() == read_column(LIGHTNING / "resumed/version_0/metrics.csv", "val_loss")[:4]
    assert (np.diff(curve.seconds) > 0).all()


@pytest.mark.parametrize("table", ["version_0/metrics.csv", "train/results.csv"])
def test_run_logged_to_csv_and_tensorboard_counts_once(tmp_path, table):
    shutil.copytree(DATA / "tensorboard/lightning/version_0", (tmp_path / table).parent)
    shutil.copy(LIGHTNING / "resumed/version_0/metrics.csv", tmp_path / table)
    assert len(read_single_curve(tmp_path, "val_acc")) == 6


def test_truncated_event_file_is_read_and_corrupt_one_raises(tmp_path):
    content, path = next(DATA.rglob("events.*")).read_bytes(), tmp_path / "events.out.tfevents.1"
    path.write_bytes(content[:-7])
    assert len(read_single_curve(path, "val_acc")) == 4
    path.write_bytes(content[:3] + b"\xff" + content[4:])
    with pytest.raises(LogError, match="record 1: the record is corrupt"):
        read_logs(path, "val_acc")


def test_keras_event_directories_are_one_run(tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    for directory, values in {"train": [0.5, 0.75], "validation": [0.25, 0.5]}.items():
        (tmp_path / "fit" / directory).mkdir(parents=True)
        with (tmp_path / "fit" / directory / "events.out.tfevents.1.v2").open("wb") as stream:
            for step, value in enumerate(values):
                event = Event(step=step)
                tensor = event.summary.value.add(tag="epoch_accuracy").tensor
                tensor.dtype, tensor.tensor_content = 1, np.float32(value).tobytes()
                RecordWriter(stream).write(event.SerializeToString())
    curve = read_logs(tmp_path, "val_accuracy")["fit"]
    assert (curve.epochs.tolist(), curve.values.tolist(), curve.unit) == ([1, 2], [0.25, 0.5], "epoch")
    assert read_logs(tmp_path, "accuracy")["fit"].values.tolist() == [0.5, 0.75]


def test_hugging_face_uses_latest_checkpoint_and_ignores_final_evaluate(tmp_path):
    state = json.loads((DATA / "hf/lr0.1/trainer_state.json").read_text())
    history = [{"epoch": 0, "step": 0, "eval_accuracy": 0.1}, *state["log_history"]]
    history.append({"epoch": 6.0, "step": 24, "eval_accuracy": 0.99})
    for step, entries in {9: history[:8], 24: history}.items():
        (directory := tmp_path / "bert" / f"checkpoint-{step}").mkdir(parents=True)
        (directory / "trainer_state.json").write_text(json.dumps(state | {"log_history": entries}))
        (directory / "config.json").write_text('{"architectures": ["Bert"], "hidden_size": 8}')
    (tmp_path / "bert/eval_results.json").write_text('{"epoch": 6.0, "eval_accuracy": 0.99}')
    curve = read_logs(tmp_path, "eval_accuracy")["bert"]
    assert curve.values.tolist() == read_single_curve(DATA / "hf/lr0.1", "eval_accuracy").values.tolist()
    assert curve.max_epochs == 6


def test_long_table_gives_runs_and_hyperparameters():
    curves = read_logs(DATA / "sweep_long/clean.csv", "val_accuracy")
    assert len(curves) == 60 and all(curve.epochs.tolist() == list(range(1, 41)) for curve in curves.values())
    assert list(curves["0"].params) == ["lr", "hidden", "alpha"] and curves["0"].params["hidden"] == 32


def test_sweep_directory_needs_no_monitor(tmp_path):
    sweep = cutoff.Sweep(tmp_path / "sweep", monitor="score", mode="min", max_epochs=2)
    sweep.add("finished", [1, 2], [3, 2], params={"lr": 0.1})
    sweep.run("running").report(1, 5.0)
    curves = read_logs(tmp_path)
    assert (curves["finished"].params, curves["finished"].mode, curves["finished"].monitor) == (
        {"lr": 0.1},
        "min",
        "score",
    )
    assert curves["running"].unfinished and not curves["finished"].unfinished
    with pytest.raises(LogError, match="Available: 'score'"):
        read_logs(tmp_path, "val_loss")


def test_csv_and_json_need_only_numpy_and_event_files_name_their_extra():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["rich", "matplotlib", "pandas", "scipy", "yaml", "google"]))
class BlockingFinder:
    def find_spec(self, name, *_):
        if name == "tensorboard":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, BlockingFinder())
import cutoff
print(len(cutoff.replay({str(LIGHTNING / "sweep")!r}, "val_acc", orders=0).runs))
print(len(cutoff.read_logs({str(DATA / "hf")!r}, "eval_loss")))
from cutoff.cli import main
main(["replay", {str(DATA / "tensorboard")!r}, "-m", "val_acc", "--json"])
main(["replay", {str(DATA / "hf")!r}, "-m", "eval_loss"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["6", "3"]
    assert "Hyperparameters in YAML files are skipped" in result.stderr
    assert result.stderr.splitlines()[-2:] == [
        'cutoff: error: tensorboard is not installed: pip install "cutoff-act[tensorboard]"',
        'cutoff: error: rich is not installed: pip install "cutoff-act[cli]"',
    ]
