"""Hyperparameters, run names and horizons from a command line."""

import shlex

import pytest

from cutoff.cli.arguments import build_parser
from cutoff.cli.run import build_job
from cutoff.supervise.command import Command


@pytest.mark.parametrize(
    ("line", "params"),
    [
        ("python train.py --lr 0.1 --batch-size=32 --amp -j 4", {"lr": 0.1, "batch_size": 32, "amp": True, "j": 4}),
        ("python train.py lr=1e-3 +model.deep=false --multirun", {"lr": 0.001, "model.deep": False, "multirun": True}),
        ("python -u -m app --shift -0.5 --widths 64 32 data", {"shift": -0.5, "widths": [64, 32], "arg1": "data"}),
        ("torchrun --standalone --nproc_per_node 2 train.py --lr 1", {"lr": 1}),
        ("env LR=0.1 CUDA_VISIBLE_DEVICES=3 julia train.jl", {"LR": 0.1}),
        ("bash -c 'python train.py --lr 0.1'", {"lr": 0.1}),
        ("./train.sh 0.1 --config big.py --output-dir out/1", {"arg1": 0.1, "config": "big.py"}),
        ("yolo train --max-tokens 9 --tokenizer bpe", {"arg1": "train", "max_tokens": 9, "tokenizer": "bpe"}),
    ],
)
def test_hyperparameters_are_extracted(line, params):
    assert Command(shlex.split(line)).params == params


@pytest.mark.parametrize(
    "line",
    [
        "python train.py --hf-token hunter2",
        "python train.py --api_key=hunter2",
        "python train.py --password -hunter2",
        "python train.py logger.wandb_key=hunter2",
        "python train.py --db postgresql://me:hunter2@localhost/runs",
        "python train.py hf_hunter2hunter2hunter2hunter2",
        """python train.py --config '{"secret": "hunter2"}'""",
        "env HF_TOKEN=hunter2 python train.py",
        "docker run --env=HF_TOKEN=hunter2 image train.py",
        "sh -c 'python train.py --token hunter2'",
        """python -c 'login("hunter2")'""",
    ],
)
def test_secrets_are_removed(line):
    command = Command([*shlex.split(line), "--lr", "0.1"])
    assert "hunter2" not in f"{command.params} {command.format_run_name()}" and command.params["lr"] == 0.1


def parse_job(line):
    return build_job(build_parser().parse_args(["run", "--sweep", "runs", "-m", "val_loss", *shlex.split(line)]))


def test_name_ignores_transient_options_and_includes_params():
    first = parse_job("-- torchrun --master_port 1 train.py --epochs 9 --lr 0.1 --token a")
    second = parse_job("-- /usr/bin/torchrun --master_port 2 train.py --epochs 9 --lr 0.1 --token b --resume last.pt")
    assert first.name == second.name == "torchrun train.py --epochs 9 --lr 0.1"
    assert parse_job("--param size=2 -- torchrun train.py --epochs 9 --lr 0.1").name == f"size=2 {first.name}"


def test_slurm_array_tasks_have_distinct_names(monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    assert parse_job("-- ./train --epochs 9").name == "task=3 train --epochs 9"


def test_repeats_share_name():
    jobs = [parse_job(f"--repeat seed -- ./train epochs=9 data.seed={seed} --out-dir out/{seed}") for seed in (1, 2)]
    assert [(job.name, job.repeat, job.captured) for job in jobs] == [
        ("train epochs=9", str(seed), {"epochs": 9}) for seed in (1, 2)
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-- ./train --warmup-epochs 2 --num_train_epochs 9", (9, None)),
        ("-- ./train --max_iters=5000", (5000, "step")),
        ("--max-epochs 3 -- ./train --epochs 9", (3, None)),
    ],
)
def test_horizon_is_read_from_command(line, expected):
    assert (parse_job(line).horizon, parse_job(line).unit) == expected
