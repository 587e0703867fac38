"""Discovery of the runs in a directory, and of their hyperparameters."""

import json
import shutil
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboardX import SummaryWriter

from cutoff import CutoffWarning, read_logs, replay

LOG = "epoch,val_loss\n1,0.9\n2,0.5\n"


def get_values_by_name(curves):
    return {name: curve.values.tolist() for name, curve in curves.items()}


def write_trainer_logs(output_directory, events, rate, losses, steps_per_epoch=10, saved_epochs=None):
    """Write the checkpoints and the event file of a Trainer that logs to TensorBoard."""
    history = [
        {"epoch": float(epoch), "eval_loss": loss, "step": epoch * steps_per_epoch}
        for epoch, loss in enumerate(losses, 1)
    ]
    for epoch in range(1, (saved_epochs or len(losses)) + 1):
        step = epoch * steps_per_epoch
        state = {"epoch": epoch, "global_step": step, "log_history": history[:epoch], "max_steps": 3 * steps_per_epoch}
        (output_directory / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
        (output_directory / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps(state, indent=2))
    if events is None:
        return
    events.parent.mkdir(parents=True, exist_ok=True)
    with events.open("wb") as stream:
        event = Event()
        arguments = {"learning_rate": rate, "num_train_epochs": 3.0, "max_steps": -1, "hub_token": "abc"}
        event.summary.value.add(tag="args/text_summary").tensor.string_val.append(json.dumps(arguments).encode())
        RecordWriter(stream).write(event.SerializeToString())
        for entry in history:
            event = Event(step=entry["step"])
            event.summary.value.add(tag="eval/loss", simple_value=entry["eval_loss"])
            event.summary.value.add(tag="train/epoch", simple_value=entry["epoch"])
            RecordWriter(stream).write(event.SerializeToString())


LOSSES_BY_RATE = {0.1: [0.75, 0.5, 0.25], 0.2: [1.0, 0.75, 0.5], 0.3: [2.0, 1.5, 1.25]}


@pytest.mark.parametrize("events", ["runs/Jan0{n}_host/events.out.tfevents.{n}", "logs/events.out.tfevents.{n}"])
def test_runs_that_share_output_dir_are_separated(tmp_path, events):
    for n, (rate, losses) in enumerate(LOSSES_BY_RATE.items()):
        write_trainer_logs(tmp_path, tmp_path / events.format(n=n), rate, losses, saved_epochs=3 if n == 0 else 2)
    curves = read_logs(tmp_path, "eval_loss").values()
    assert {curve.params["learning_rate"]: curve.values.tolist() for curve in curves} == LOSSES_BY_RATE
    assert len(curves) == 3 and all(curve.max_epochs == 3 and "hub_token" not in curve.params for curve in curves)


def test_checkpoints_with_different_histories_are_separate_runs(tmp_path):
    for steps, losses in zip((10, 7, 11), LOSSES_BY_RATE.values(), strict=True):
        write_trainer_logs(tmp_path, None, None, losses, steps_per_epoch=steps)
    assert sorted(get_values_by_name(read_logs(tmp_path, "eval_loss")).values()) == list(LOSSES_BY_RATE.values())


@pytest.mark.parametrize("directory", ["1700000000.123", "final", "."])
def test_add_hparams_sets_run_params(tmp_path, directory):
    for rate, losses in LOSSES_BY_RATE.items():
        with SummaryWriter(str(tmp_path / str(rate)), filename_suffix=".0") as writer:
            for epoch, loss in enumerate(losses):
                writer.add_scalar("val_loss", loss, epoch)
            writer.add_hparams({"lr": rate, "optimizer": "sgd"}, {"val_loss": losses[-1]}, name=directory)
    curves = read_logs(tmp_path, "val_loss")
    assert get_values_by_name(curves) == {str(rate): losses for rate, losses in LOSSES_BY_RATE.items()}
    assert curves["0.2"].params == {"lr": 0.2, "optimizer": "sgd"}


def test_add_scalars_series_belong_to_one_run(tmp_path):
    for directory, tag, value in [("a", "lr", 1), ("a/loss_train", "loss", 0.25), ("a/loss_val", "loss", 0.5)]:
        with SummaryWriter(str(tmp_path / directory)) as writer:
            writer.add_scalar(tag, value, 1)
    assert get_values_by_name(read_logs(tmp_path, "loss/val")) == {"a": [0.5]}


def test_mmengine_directory_is_one_run(tmp_path):
    data = tmp_path / "20250102_030405/vis_data"
    data.mkdir(parents=True)
    entries = []
    for epoch, accuracy in enumerate([0.5, 0.75], 1):
        entries.append({"loss": 1, "data_time": 0.1, "time": 0.2, "epoch": epoch, "iter": 4 * epoch, "step": 4 * epoch})
        entries.append({"accuracy/top1": accuracy, "data_time": 0.1, "time": 0.2, "step": epoch})
    (data / "scalars.json").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    shutil.copy(data / "scalars.json", data / "20250102_030405.json")
    (data / "config.py").write_text("optimizer = dict(lr=0.1)\ntrain_cfg = dict(by_epoch=True, max_epochs=9)\n")
    (data.parent / "20250102_030405.log").write_text("Epoch(val) [1][4/4] accuracy/top1: 0.5\n")
    ((name, curve),) = read_logs(tmp_path, "accuracy/top1").items()
    assert (name, curve.epochs.tolist(), curve.unit, curve.max_epochs) == ("20250102_030405", [1, 2], "epoch", 9)
    assert curve.params["optimizer"] == {"lr": 0.1}


@pytest.mark.parametrize("axis", ["train/global_step", "trainer/global_step", "eval/step", "_step"])
def test_chart_export_accepts_any_step_axis(tmp_path, axis):
    (tmp_path / "export.csv").write_text(
        f'"{axis}","a - _step","a - eval/loss","a - eval/loss__MIN","b - eval/loss"\n'
        '"500",1,0.9,0,0.8\n"1000",2,0.5,0,0.4\n'
    )
    curves = read_logs(tmp_path, "eval/loss")
    assert get_values_by_name(curves) == {"a": [0.9, 0.5], "b": [0.8, 0.4]} and curves["a"].epochs.tolist() == [
        500,
        1000,
    ]


def test_suggested_code_omits_step_horizon_and_uses_trainer_metric_name(tmp_path):
    (tmp_path / "export.csv").write_text("train/global_step,a - eval/loss,b - eval/loss\n500,0.9,0.8\n1000,0.5,0.4\n")
    code = replay(tmp_path, "eval/loss", orders=0).code
    assert code == "sweep = cutoff.Sweep('runs/', monitor='eval_loss', mode='min', strictness='balanced')"


def test_formula_escaped_numbers_are_parsed(tmp_path):
    (tmp_path / "m.csv").write_text("run_id,key,value,step\na,reward,'-0.3,0\na,reward,0.1,1\n")
    assert get_values_by_name(read_logs(tmp_path / "m.csv", "reward")) == {"a": [-0.3, 0.1]}


def read_with_params_file(directory, name, text):
    (directory / "results.csv").write_text(LOG)
    (directory / name).write_text(text)
    (curve,) = read_logs(directory, "val_loss").values()
    return curve


def test_ultralytics_args_give_horizon(tmp_path):
    assert read_with_params_file(tmp_path, "args.yaml", "warmup_epochs: 3.0\nepochs: 100\n").max_epochs == 100


def test_yaml_is_fully_parsed_and_never_executed(tmp_path):
    text = f"""
lr: 1e-3
amp: false
net:
  widths: [64, 32]
betas: !!python/tuple [0.9, 0.99]
act: !!python/name:torch.nn.ReLU ''
args: !!python/object:argparse.Namespace {{depth: 3, api_key: abc}}
payload: !!python/object/apply:os.mkdir [{tmp_path / "executed"}]
"""
    params = read_with_params_file(tmp_path, "hparams.yaml", text).params
    assert params.pop("payload") and not Path(tmp_path, "executed").exists()
    assert params == {
        "lr": 0.001,
        "amp": False,
        "net": {"widths": [64, 32]},
        "betas": [0.9, 0.99],
        "act": "torch.nn.ReLU",
        "args": {"depth": 3},
    }


@pytest.mark.parametrize("text", ["a: [", "a: &a [*a]", "a: " + "[" * 5000, "a: 2025-13-45"])
def test_invalid_yaml_drops_only_hyperparameters(tmp_path, text):
    with pytest.warns(CutoffWarning, match="hyperparameters in .* are skipped"):
        assert read_with_params_file(tmp_path, "hparams.yaml", text).params == {}
