"""Parsing of metrics from script output."""

import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reader_invariants

from cutoff import CutoffWarning, LogError, read_logs, replay
from cutoff.errors import ParameterError
from cutoff.logs.output import OutputParser, compile_pattern

VALUES = [0.9, 0.7, 0.5]
POINTS = [(1, 0.9), (2, 0.7), (3, 0.5)]


def parse_output(text, monitor="val_loss", pattern=None, chunk_size=2**16, **options):
    parser = OutputParser(monitor, pattern and compile_pattern(pattern), **options)
    data = text.encode()
    points = [
        point
        for start in range(0, len(data), chunk_size)
        for point in parser.feed_bytes(data[start : start + chunk_size])
    ]
    return [(point.epoch, point.value) for point in points + parser.flush_points()]


def render_output(template, values=VALUES):
    """In `template`, N is the one-based epoch, Z the zero-based epoch, V the value and P the previous value."""
    lines = []
    for index, value in enumerate(values):
        replacements = {"<N>": index + 1, "<Z>": index, "<V>": value, "<P>": values[index - 1]}
        line = template
        for placeholder, replacement in replacements.items():
            line = line.replace(placeholder, str(replacement))
        lines.append(line)
    return "".join(lines)


TEMPLATES = {
    "colon": "Epoch <N>/3 - loss: 2.0 - val_loss: <V>\n",
    "equals, zero-based": "epoch=<Z> train_loss=2.0 val_loss=<V>\n",
    "spaces": "Epoch [<N>/3], Train Loss: 2.0, Val Loss: <V>, Val Acc: 10%\n",
    "no separator": "| epoch 00<N> | val loss <V> |\n",
    "json": '{"val_loss": <V>, "epoch": <N>}\n',
    "nested json": '{"epoch": <Z>, "train": {"loss": 2.0}, "best": {"val_loss": 0.1}, "val": {"n": 4, "loss": <V>}}\n',
    "dictionary": "{'epoch': <N>, 'val_loss': np.float64(<V>), 'lr': 1e-3}\n",
    "tensor": "val_loss: tensor(<V>, device='cuda:0')\n",
    "julia": "[ Info: epoch = <N>\n\N{BOX DRAWINGS LIGHT UP AND RIGHT}   val_loss = <V>f0\n",
    "no counter": "val_loss=<V>\n",
    "epoch on its own line": "Epoch <Z>\n-----\ntrain loss: 2.0\nval loss: <V>.\n",
    "split prefix": "Epoch <N>\n[train] loss=2.0\n[val] acc=0.1 loss=<V>\n",
    "after a split prefix": '{"val": {"acc": 0.1}, "loss": 2.0}\nEpoch <N> val acc 0.1, loss 2.0, val_loss <V>\n',
    "other epochs mentioned": "resuming from epoch 0\nEpoch <N>/3\nthe rate drops at epoch 30\nval_loss: <V>\n",
    "colours": "\x1b[32mEpoch <N>\x1b[0m \x1b[1mval_loss\x1b[0m=\x1b[36m<V>\x1b[0m\r\n",
    "logger": "2025-01-02 10:00:0<N>,123 - root - INFO - epoch <N> - val_loss: <V>\n",
    "best so far": "epoch <N> best_val_loss=0.1 best val_loss=0.1 val_loss_ema=0.1 val_loss=<V> (best epoch 1)\n",
    "file name": "saving epoch=<N>-val_loss=0.1.ckpt\nepoch <N> val_loss <V>\n",
    "duplicated": "epoch <N> val_loss: <V>\nepoch <N> val_loss: <V>\n",
    "duplicated, no counter": "val_loss: <V>\nval_loss: <V>\n",
    "different templates, no counter": "val_loss: <V>\nINFO saved with val_loss=<V>\n",
    "two ranks": "[rank0] epoch <N> val_loss=<V>\n[rank1] epoch <N> val_loss=0.1\n",
    "keras": "Epoch <N>/3\n\r1/9 - loss: 2\b\b\b\r9/9 - 1s 9ms/step - loss: 2 - val_loss: <V>\n",
    "progress bar with the previous value": (
        "\rEpoch <Z>:  50%|#| 1/2 [00:00<00:00, 9.1it/s, val_loss=<P>]\n\rValidation: 1/1 [00:00<?, ?it/s]\x1b[A"
        "\rEpoch <Z>: 100%|#| 2/2 [00:00<00:00, 9.1it/s, val_loss=<V>]"
    ),
    "tqdm over epochs": "\r 9%| <Z>/3 [00:01<00:01, 1.1s/it, val_loss=<V>]\r 9%| <N>/3 [00:01<?, ?it/s, val_loss=<V>]",
    "tqdm over batches": "\r1/2 [00:00<?, 9it/s, val_loss=5]\r2/2 [00:00<?, 9it/s, val_loss=<V>]\n",
    "printed after a progress bar": "\r 25%|#| 4/16 [00:00<00:00, 234.87it/s]epoch <N> val_loss: <V>\n",
    "several steps in an epoch": "epoch <N> step <N>0 val_loss 5.0\nepoch <N> step <N>5 val_loss <V>\n",
    "zero-based step": "step <Z> val_loss <V>\n",
    "boosting": "[<Z>]\ttrain-loss:2.0\tval-loss:<V>\n",
}


@pytest.mark.parametrize("case", TEMPLATES)
@pytest.mark.parametrize("chunk_size", [1, 7, 2**16])
def test_template_gives_one_point_per_epoch(case, chunk_size):
    assert parse_output(render_output(TEMPLATES[case]), chunk_size=chunk_size, horizon=3) == POINTS


def test_unprefixed_name_does_not_match_other_split():
    assert parse_output("val_loss: 1 val loss: 2 dice_loss: 3 loss: 4\n", "loss") == [(1, 4)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-.5", -0.5),
        ("87.5%", 0.875),
        ("0,25", 0.25),
        ("3/4 (75%)", 0.75),
        ("'2'", 2),
        ("inf", math.inf),
    ],
)
def test_number_formats(text, value):
    assert parse_output(f"val_loss: {text}\n") == [(1, value)]


def test_nan_is_parsed_as_value():
    ((_, value),) = parse_output("epoch 1 val_loss nan acc 0.1\n")
    assert math.isnan(value)


@pytest.mark.parametrize(
    "text", ["val_loss: [1, 2]", "val_loss improved from 1.0 to 0.5", "val_loss: info", "val_loss 5"]
)
def test_text_without_scalar_value_is_ignored(text):
    assert parse_output(text + "\n") == []


@pytest.mark.parametrize("values", [[0.5] * 3, [0.5] * 20, [0.9, 0.5, 0.5, 0.5, 0.4]])
def test_constant_metric_gives_one_point_per_line(values):
    assert parse_output(render_output("val_loss: <V>\n", values)) == list(enumerate(values, 1))


def test_step_zero_value_before_training_is_skipped():
    text = "".join(f"step {step}: train loss 3.1, val loss {value}\n" for step, value in [(0, 4.2), (250, 2.1)])
    assert parse_output(text) == [(250, 2.1)]


def test_step_unit_overrides_epochs():
    assert parse_output(render_output("epoch 0 step <N>,000 val_loss <V>\n"), unit="step") == [
        (1000, 0.9),
        (2000, 0.7),
        (3000, 0.5),
    ]


def test_trainer_epochs_are_completed_counts():
    text = "".join(f"{{'eval_loss': '0.5', 'eval_runtime': '1', 'epoch': '{epoch}'}}\n" for epoch in (0, 0.5, 1))
    assert parse_output(text + "  epoch = 1.0\n  eval_loss = 0.1\n", "eval_loss") == [(0.5, 0.5), (1, 0.5)]


@pytest.mark.parametrize("prefix", ["epoch: 3\n", "steps per epoch: 391\n", "Step 1: loading\n", "max_epoch=3\n"])
def test_hyperparameter_is_not_parsed_as_counter(prefix):
    assert parse_output(prefix + render_output("val_loss: <V>\n"), horizon=3) == POINTS


def test_value_is_emitted_immediately():
    parser = OutputParser("val_loss")
    assert [point.value for point in parser.feed_bytes(b"Epoch 1/9\n\r9/9 - loss: 2 - val_loss: 0.5\n")] == [0.5]


def test_subsampling_keeps_rare_line():
    noise = "".join(f"step {step} best_val_loss=0.{step}\n" for step in range(1, 500))
    parser = OutputParser("val_loss")
    points = parser.feed_bytes(f"{noise}epoch 1 val_loss=0.5\n{noise}".encode(), subsample=True)
    assert [point.value for point in points] == [0.5] and parser.parsed_line_count < 5


def test_streams_are_buffered_separately():
    parser = OutputParser("val_loss")
    points = parser.feed_bytes(b"val_loss: 0.", 1) + parser.feed_bytes(b"1 warning\n", 2) + parser.feed_bytes(b"5\n", 1)
    assert [point.value for point in points] == [0.5]


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("   all  128  <V>  0.1\n", r"^\s*all\s+\d+\s+(\S+)"),
        ("Epoch <Z>\nscore -> <V>\n", r"score -> (\S+)"),
        ("epoch 9 pass <N> got <V>\n", r"pass (?P<epoch>\d+) got (?P<value>\S+)"),
    ],
)
def test_custom_pattern(template, pattern):
    assert parse_output(render_output(template), None, pattern) == POINTS


@pytest.mark.parametrize("pattern", ["(", "no group", r"(\d+) (\d+)"])
def test_invalid_pattern_raises(pattern):
    with pytest.raises(ParameterError, match="The pattern") as error:
        compile_pattern(pattern)
    assert error.value.parameter == "pattern"


@pytest.mark.parametrize("token", ["val_loss ", "val_loss: {", "1", " ", "a.", "epoch ", "[00:00", "\x1b]", "1/"])
def test_long_line_parses_in_linear_time_and_keeps_later_value(token):
    cpu_start = time.process_time()
    assert parse_output("val_loss " + token * (200_000 // len(token)) + "x\nval_loss: 0.5\n")[-1][1] == 0.5
    assert time.process_time() - cpu_start < 20  # Quadratic time would take minutes.


@given(st.lists(st.sampled_from(reader_invariants.OUTPUT_TOKENS) | st.binary(max_size=3), max_size=60))
def test_arbitrary_output_gives_increasing_epochs(tokens):
    reader_invariants.check_output(b"".join(tokens), None)


def test_saved_output_is_replayed(tmp_path):
    for job, last_value in enumerate([0.5, 0.2]):
        text = render_output("Epoch <N>/3 val_loss: <V>\n", [0.9, 0.7, last_value])
        (tmp_path / f"slurm-{job}.out").write_bytes(b"caf\xe9\n" + text.encode())
        (tmp_path / f"slurm-{job}.err").write_text(text if job else "UserWarning: workers=4\n")
    result = replay(tmp_path, "val_loss", orders=0)
    assert [curve.values.tolist() for curve in result.curves.values()] == [VALUES, [0.9, 0.7, 0.2]]
    assert result.command.startswith("cutoff run --sweep runs/ --monitor val_loss --mode min --max-epochs 3 ")
    with pytest.raises(LogError, match="Did you mean 'val_loss'"):
        read_logs(tmp_path / "slurm-*.out", "val_los")


def test_epoch_restart_in_file_begins_new_run(tmp_path):
    template = "epoch <N> val_loss <V>\n"
    (tmp_path / "job.log").write_text(render_output(template) + render_output(template, [0.8, 0.6, 0.4]))
    assert {name: curve.values[0] for name, curve in read_logs(tmp_path, "val_loss").items()} == {
        "job #1": 0.9,
        "job #2": 0.8,
    }


def test_output_is_skipped_if_structured_log_exists(tmp_path):
    (tmp_path / "slurm-1.out").write_text(render_output("epoch <N> val_loss <V>\n"))
    (tmp_path / "log.txt").write_text("val_loss: 0.5\nepoch,val_loss\n" + render_output("<N>,<V>\n"))
    with pytest.warns(CutoffWarning, match="Saved output is skipped because structured logs exist"):
        assert list(read_logs(tmp_path, "val_loss")) == ["log"]
