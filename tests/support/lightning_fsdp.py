"""Run by the Lightning tests: two ranks on loopback shard a model with FSDP2, and its loss turns NaN in epoch 2."""

import json
import math
import os
import socket
import sys
from pathlib import Path

import lightning.pytorch as pl
import torch.multiprocessing
from support.lightning_modules import CurveModule, create_loader, fit_module
from torch.distributed.fsdp import fully_shard

from cutoff import Plateau
from cutoff.errors import ParameterError
from cutoff_adapters.lightning import CutoffCallback


class ShardedModule(CurveModule):
    def configure_model(self):
        del self.weight
        self.linear = fully_shard(torch.nn.Linear(4, 4), mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch, batch_idx):
        return self.linear(torch.ones(4)).sum() * (math.nan if self.current_epoch == 1 else 1)


def fit_sharded_module(callback):
    strategy = pl.strategies.ModelParallelStrategy(2, 1, process_group_backend="gloo")
    loaders = {"train_loader": create_loader(2), "val_loader": create_loader(2)}
    fit_module(ShardedModule([0.5] * 4), callback, max_epochs=4, devices=2, strategy=strategy, **loaders)


def train_rank(rank):
    os.environ.update(LOCAL_RANK=str(rank))  # Lightning then starts no processes of its own.
    callback = CutoffCallback(rule=Plateau(9))
    fit_sharded_module(callback)
    outcome = {"epoch": callback.decision.epoch, "reason": callback.decision.reason}
    try:
        fit_sharded_module(CutoffCallback(rule=Plateau(9), restore_best_weights=True))
    except ParameterError as error:
        outcome["rejected_parameter"] = error.parameter
    Path(f"rank{rank}.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), OMP_NUM_THREADS="1")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.start_processes(train_rank, nprocs=2, start_method="fork")
