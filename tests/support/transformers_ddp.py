"""Run by the Trainer tests: two ranks on loopback with one accuracy below the threshold and one above."""

import json
import os
import socket
import sys
from pathlib import Path

import torch.multiprocessing
from support.loops import TransformersLoop
from transformers import BertForSequenceClassification, Trainer  # noqa: F401  # Once, before the fork.

from cutoff import ACT
from cutoff_adapters.transformers import CutoffCallback


def train_rank(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    callback = CutoffCallback(rule=ACT(10), sweep="runs")
    trainer = TransformersLoop.build_trainer(callback, [[0.30, 0.35][rank]] * 5, "output", ddp_backend="gloo")
    step_count = trainer.train().global_step
    Path(f"rank{rank}.json").write_text(json.dumps([trainer.args.world_size, step_count, callback.decision.reason]))


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.start_processes(train_rank, nprocs=2, start_method="fork")
