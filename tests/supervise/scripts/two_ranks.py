"""Ranks that all print the metric, and ignore SIGTERM."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as distributed

signal.signal(signal.SIGTERM, signal.SIG_IGN)
distributed.init_process_group("gloo")
Path(f"{os.getpid()}.pid").touch()
for epoch in range(300):
    loss = torch.tensor(1.0 + epoch)
    distributed.all_reduce(loss)
    print(f"[rank {distributed.get_rank()}] epoch {epoch} val_loss={loss:.3f}\n", end="")
    time.sleep(0.1)
